"""The command line: parse arguments, call one feature and print its result."""
