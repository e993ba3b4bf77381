-- `reviews` says when a node has to look at something apart from fires. A member is "<kind>:<subject>":
--   expect:<job>      Its `expect_success` may have been changed, or may have run out.
--   unserved:<job>    Its work waits for a target that no working node has, perhaps for longer than `grace`.
--   abandoned:<job>   It was retired because its nodes died, so its next fire may pass by more than `grace`.
--   backfill:<job>    The next fire of its backfill may run.
--   group:<name>      Its `expect_success` has changed, so each of its jobs needs a review.
--   host:<name>       It has got or lost an agent, so the waiting runs of its jobs belong in other queues.
--   patrol:           Work is waiting, and some of it may be unserved.
-- reviews/claim.lua and reviews/commit.lua carry them out.
local reviews = {}

-- `at_ms` is false to take the review out.
function reviews.arm(kind, subject, at_ms)
  zadd(key.reviews, kind .. ":" .. subject, at_ms)
  if at_ms and at_ms <= now then wake.review = true end
end

-- A callback whose report is late counts as a review too, but has its time in `awaiting`.
function reviews.next_ms()
  return math.min((head(key.reviews)), (head(key.awaiting)))
end

function reviews.is_armed(kind, subject)
  return call("ZSCORE", key.reviews, kind .. ":" .. subject) ~= false
end

function reviews.has_expectation(id)
  return exists(key.expectations) and call("HEXISTS", key.expectations, id) == 1
end

function reviews.forget_job(id)
  if exists(key.expectations) then hset(key.expectations, id, false) end
  for _, kind in ipairs(exists(key.reviews) and { "expect", "unserved", "abandoned", "backfill" } or {}) do
    reviews.arm(kind, id, false)
  end
end

return reviews
