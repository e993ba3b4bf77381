-- Read the MINUTE records of the last day, in no order. Writes nothing.
return call("HVALS", key.minutes)
