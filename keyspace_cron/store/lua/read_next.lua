-- The ids of the 50 jobs that fire next. Writes nothing.
return call("ZRANGE", key.due, 0, 49)
