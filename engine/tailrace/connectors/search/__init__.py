"""What Elasticsearch and OpenSearch share, which is all but their drivers."""
