"""Moving data in from other formats and libraries, and out to them."""
