"""The steps of a conversion, and the engines that run them."""
