"""What an operator returns and what it costs, from its arguments' shapes, strides and dtypes."""
