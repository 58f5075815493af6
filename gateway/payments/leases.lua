-- One command per key. A value is a state byte, a fingerprint and a request id.
-- ARGV ends with the lifetimes, in milliseconds, of a running lease and of an answered key.
local answers = {}
for place, key in ipairs(KEYS) do
    local value = ARGV[place]
    local state = string.sub(value, 1, 1)
    answers[place] = false
    if state == "r" then
        answers[place] = redis.call("SET", key, value, "NX", "GET", "PX", ARGV[#KEYS + 1])
    elseif state == "a" then
        redis.call("SET", key, value, "PX", ARGV[#KEYS + 2])
    elseif redis.call("GET", key) == "r" .. string.sub(value, 2) then
        redis.call("DEL", key)
    end
end
return answers
