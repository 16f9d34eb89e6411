"""The methods that both papers compare with. Each is an ordinary plug-in."""
