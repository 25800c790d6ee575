"""Second opinions on a batch: `laneway ask`, `review` and `audit conduct`."""
