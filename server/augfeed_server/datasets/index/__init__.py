"""From a reader's listing to flat columns, which are kept between runs."""
