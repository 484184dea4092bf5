"""Each kind of ITT range, through Intel's own static part."""

import ittapi

for _ in range(3):
    with ittapi.nested_task("outer", domain="solver"), ittapi.event("tick"):
        pass
first = ittapi.overlapped_task("first")
second = ittapi.overlapped_task("second")
first.begin()
second.begin()
first.end()
second.end()
