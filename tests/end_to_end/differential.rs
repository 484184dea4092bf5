//! Generated programs log their own entries and exits. Our call tree must be that log.

use crate::support::Sandbox;
use fastrand::Rng;
use omnitrace_events::Turn;
use std::fmt::Write;

const FUNCTIONS: usize = 40;

/// `+N` is an entry of `fN` and `-` an exit. Whoever catches logs the exits of the frames that were abandoned.
const PRELUDE: &str = r#"
#include <alloca.h>
#include <csetjmp>
#include <cstdio>
#ifdef __clang__
#define KEEP extern "C" __attribute__((noinline, disable_tail_calls))
#define TAIL_CALLER extern "C" __attribute__((noinline))
#define TAIL [[clang::musttail]]
#else
#define KEEP extern "C" __attribute__((noipa))
#define TAIL_CALLER extern "C" __attribute__((noipa, optimize("O2")))
#define TAIL
#endif
#define INLINE static inline __attribute__((always_inline))
static short events[1 << 20];
static volatile int logged, depth, fuel = 20000, catchers;
static volatile unsigned state = 1;
static jmp_buf *volatile target;
INLINE void enter(int function) { events[logged++] = function; depth++; fuel--; }
INLINE void leave() { events[logged++] = -1; depth--; }
INLINE void back_to(int level) { while (depth > level) leave(); }
INLINE unsigned dice() { return (state = state * 1664525 + 1013904223) >> 16; }
INLINE bool may_call() { return fuel > 0 && depth < 30; }
"#;

struct Generator {
    random: Rng,
    text: String,
}

/// Every fifth function takes some of its arguments on the stack.
fn is_wide(function: usize) -> bool {
    function.is_multiple_of(5)
}

impl Generator {
    fn narrow_function(&mut self) -> usize {
        self.random.usize(..FUNCTIONS / 5) * 5 + self.random.usize(1..5)
    }

    fn call(&mut self) -> String {
        let callee = self.random.usize(..FUNCTIONS);
        match self.random.u8(..4) {
            0 => "if (may_call()) x += table[dice() % 4](x);".to_owned(),
            _ => format!(
                "if (may_call()) x += f{callee}(x{});",
                if is_wide(callee) { ", 1, 2, 3, 4, 5, 6, 7, 8" } else { "" }
            ),
        }
    }

    fn statement(&mut self, nesting: u32) -> String {
        let inner = |generator: &mut Self| generator.statement(nesting + 1);
        match self.random.u8(..if nesting < 2 { 13 } else { 6 }) {
            0..=2 => self.call(),
            3 => format!("x = x * {} + dice();", self.random.u8(2..)),
            4 => "if (dice() % 5 == 0) { leave(); return x; }".to_owned(),
            5 => ["if (catchers && dice() % 9 == 0) throw x;", "if (target && dice() % 9 == 0) longjmp(*target, 1);"][self.random.usize(..2)].to_owned(),
            6 => format!("for (int i = dice() % 4; i > 0; i--) {{ {} }}", inner(self)),
            7 => format!("if (__builtin_expect(dice() % 4 == 0, 0)) {{ rarely(); {} }}", inner(self)),
            8 => format!("if (dice() % 2) {{ {} }} else {{ {} }}", inner(self), inner(self)),
            9 => format!("switch (dice() % 7) {{ {} }}", (0..6).map(|case| format!("case {case}: {{ {} }} break;", inner(self))).collect::<String>()),
            10 => format!("{{ volatile char *room = (char *)alloca(dice() % 200 + 1); *room = 0; {} }}", self.call()),
            11 => format!(
                "{{ int level = depth, before = catchers; jmp_buf *outer = target; catchers = 1;
                    try {{ {} }} catch (unsigned long) {{ back_to(level); target = outer; }} catchers = before; }}",
                self.call()
            ),
            _ => format!(
                "{{ volatile int level = depth, before = catchers; jmp_buf here, *volatile outer = target;
                    if (setjmp(here)) {{ back_to(level); catchers = before; x = 0; }} else {{ target = &here; {} }} target = outer; }}",
                self.call()
            ),
        }
    }

    fn program(seed: u64) -> String {
        let mut generator = Self { random: Rng::with_seed(seed), text: PRELUDE.to_owned() };
        let signature = |function| {
            format!(
                "unsigned long f{function}(unsigned long x{})",
                if is_wide(function) { ", int, int, int, int, int, int, int, int" } else { "" }
            )
        };
        let is_tail_caller = |function: usize| function % 5 == 4;
        let head = |function| {
            format!("{} {}", if is_tail_caller(function) { "TAIL_CALLER" } else { "KEEP" }, signature(function))
        };
        (0..FUNCTIONS).for_each(|function| writeln!(generator.text, "{};", head(function)).unwrap());
        let table: Vec<_> = (0..4).map(|_| format!("f{}", generator.narrow_function())).collect();
        writeln!(generator.text, "static unsigned long (*volatile table[])(unsigned long) = {{{}}};", table.join(", "))
            .unwrap();
        generator.text += "__attribute__((noinline, cold)) static void rarely() { dice(); }\n";
        for function in 0..FUNCTIONS {
            let body = if is_tail_caller(function) {
                // A tail call is an exit and then an entry. One to itself would be a loop.
                let other =
                    std::iter::repeat_with(|| generator.narrow_function()).find(|&other| other != function).unwrap();
                format!(
                    "{} leave(); if (fuel <= 0) return x; if (dice() % 2) {{ TAIL return f{other}(x); }} TAIL return table[dice() % 4](x);",
                    generator.call()
                )
            } else {
                (0..generator.random.usize(..6)).map(|_| generator.statement(0)).collect::<String>()
                    + " leave(); return x;"
            };
            writeln!(generator.text, "{} {{ enter({function}); {body} }}", head(function)).unwrap();
        }
        let calls: String = (0..8).map(|_| generator.call()).collect();
        let print = r#"for (int i = 0; i < logged; i++) events[i] < 0 ? puts("-") : printf("+%d\n", events[i]);"#;
        generator.text
            + &format!("int main() {{ unsigned long x = 0; while (fuel > 0) {{ {calls} }} {print} return 0; }}\n")
    }
}

fn check(compiler: &str, seeds: std::ops::Range<u64>) {
    let flags = [
        "-O0",
        "-O1",
        "-O2",
        "-O3",
        "-Os",
        "-O2 -no-pie -fno-pie",
        "-O2 -fcf-protection -fno-plt",
        "-Os -fno-omit-frame-pointer",
    ];
    for seed in seeds {
        let (sandbox, flags) = (Sandbox::new(), flags[seed as usize % flags.len()]);
        sandbox.write("app.cpp", Generator::program(seed));
        sandbox.run(&format!("{compiler} {flags} -w app.cpp -o app")).ok();
        // Without symbols the planner has to find the functions and their cold parts itself, and names them by address.
        let is_stripped = seed / 8 % 2 == 1;
        let symbols = sandbox.run(if is_stripped { "nm app; strip app" } else { "nm app" }).ok().stdout;
        let number = |name: &str| {
            let address = name.strip_prefix("app+0x").map(|address| format!("{address:0>16} T "));
            let name = address
                .and_then(|address| symbols.lines().find_map(|line| line.strip_prefix(&address)))
                .unwrap_or(name);
            name.strip_prefix('f')?.parse::<usize>().ok()
        };
        let (traced, trace) = sandbox.record("omnitrace-instrument -i 0 --exact -- ./app");
        let (mut ours, mut numbers) = (Vec::new(), std::collections::HashMap::new());
        trace.for_each_edge(|name, turn| {
            let number = *numbers.entry(name).or_insert_with(|| number(name));
            ours.extend(number.map(|number| if turn == Turn::Begin { format!("+{number}") } else { "-".to_owned() }));
        });
        let logged: Vec<_> = traced.ok().stdout.lines().map(str::to_owned).collect();
        let first_difference = (0..logged.len().max(ours.len())).find(|&index| logged.get(index) != ours.get(index));
        assert!(logged.len() >= 40_000, "{compiler} {flags}, seed {seed}: only {} events", logged.len());
        if let Some(index) = first_difference {
            let around = |events: &[String]| {
                events.iter().skip(index.saturating_sub(8)).take(16).cloned().collect::<Vec<_>>().join(" ")
            };
            panic!(
                "{compiler} {flags}, seed {seed}, event {index}:\nlogged {}\ntraced {}",
                around(&logged),
                around(&ours)
            );
        }
    }
}

/// `DIFFERENTIAL_SEEDS=1000` tries more.
fn seeds(first: u64) -> std::ops::Range<u64> {
    first..first + std::env::var("DIFFERENTIAL_SEEDS").map_or(16, |count| count.parse().unwrap())
}

#[test]
fn gcc() {
    check("g++", seeds(0));
}

#[test]
fn clang() {
    check("clang++-14", seeds(1 << 20));
}
