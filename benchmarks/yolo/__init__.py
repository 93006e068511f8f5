"""`augfeed.ultralytics.train` beside the stock loader of Ultralytics."""
