"""All of the core's I/O: the gRPC services, REST, metrics and the web page."""
