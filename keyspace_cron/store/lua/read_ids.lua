-- A page of the ids in a listing. Writes nothing.
-- ARGV: the listing's key, the id to go on after or "", how many
return call("ZRANGEBYLEX", key[ARGV[1]], ARGV[2] == "" and "-" or "(" .. ARGV[2], "+", "LIMIT", 0, ARGV[3])
