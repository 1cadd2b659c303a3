"""What the device is asked to do: labels, commands and changes of config."""
