"""How a build keeps to its memory. Jobs follow these plans, and the server reserves room by them."""
