"""JSON, regular expressions, counting, recursion and sorting. The argument is the number of rounds."""

import collections
import json
import random
import re
import sys


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


random.seed(1)
rows = [{"key": str(i), "values": [random.random() for _ in range(10)]} for i in range(3000)]
total = 0
for _ in range(int(sys.argv[1])):
    text = json.dumps(rows)
    total += len(json.loads(text)) + len(re.findall(r"\d+\.\d{3}", text))
    total += sum(collections.Counter(text.split(",")).values())
    total += fibonacci(24) + len(sorted(str(x) for x in range(30000)))
print(total)
