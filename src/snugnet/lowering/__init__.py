"""From a schedule to the IR: a function for each layer, and the driver that calls them."""
