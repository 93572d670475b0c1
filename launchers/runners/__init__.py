"""Direct, Prism, Flink, Spark and Dataflow: their servers, their jobs, and following them."""
