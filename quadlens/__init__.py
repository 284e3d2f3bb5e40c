"""Image similarity search for a stock Elasticsearch or OpenSearch cluster."""
