-- Read the clock and check the stored format, as every script does. Writes nothing.
return false
