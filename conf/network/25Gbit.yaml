# Ethernet of a known speed, for NICs that do not report theirs. This labels runs; `bw` caps them.
transport: tcp
line_rate: 25Gbit
