-- Recursion, sorting, errors, patterns and coroutines. The argument is the number of rounds.
local function fibonacci(n)
  if n < 2 then return n end
  return fibonacci(n - 1) + fibonacci(n - 2)
end

local total = 0
for _ = 1, tonumber(arg[1]) do
  local words = {}
  for i = 1, 30000 do words[i] = tostring(i * 7919 % 100003) end
  table.sort(words)
  for i = 1, 15000 do
    if not pcall(error, i) then total = total + 1 end
  end
  for word in table.concat(words, " "):gmatch("%d+") do total = total + #word end
  local next_number = coroutine.wrap(function()
    for i = 1, 50000 do coroutine.yield(i) end
  end)
  for _ = 1, 50000 do total = total + next_number() end
  total = total + fibonacci(28)
end
print(total)
