"""The .proto files of augfeed and the code that `make protos` generates from them."""
