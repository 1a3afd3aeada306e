# TCP on the interface by which the nodes reach each other.
transport: tcp
