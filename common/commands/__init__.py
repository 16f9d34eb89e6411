"""The commands of `zsl`, one a module. Each parses its flags, calls the library and prints."""
