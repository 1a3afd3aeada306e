# Tiny Shakespeare, as Andrej Karpathy put it together for char-rnn.
name: shakespeare
folder: tinyshakespeare
layout: text
files: [input.txt]
url: https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt
checksum: sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
steps: 1000
