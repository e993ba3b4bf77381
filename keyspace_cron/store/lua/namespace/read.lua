-- Send one command that reads a key. Like every script, it first checks the format and reads the clock.
-- ARGV: the command, the key's name within the namespace, and the command's other arguments
return call(ARGV[1], key[ARGV[2]], unpack(ARGV, 3))
