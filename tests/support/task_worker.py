"""A program for executors whose tasks are generator functions of the exchange."""


class TaskWorker:
    def run(self, task, exchange):
        return task(exchange)

    def close(self):
        pass
