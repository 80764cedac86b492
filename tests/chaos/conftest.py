def pytest_addoption(parser):
    parser.addoption("--sinks", help="modules of tests/chaos/sinks to run, with commas between")
