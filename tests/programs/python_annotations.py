"""Uses the package as Omnitrace's users do."""

import omnitrace
from omnitrace.user import region


def before():
    pass


def hidden():
    pass


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


@omnitrace.noprofile()
def quiet():
    hidden()


@omnitrace.profile()
def run():
    quiet()
    with region("größe"):
        return fib(10)


before()
print(run())
before()
with omnitrace.profile():
    fib(2)
