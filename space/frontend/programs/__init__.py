"""Any numerical function, to serial code and the regions in it."""
