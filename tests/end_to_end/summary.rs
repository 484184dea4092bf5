//! What a run says at its end.

use crate::support::Sandbox;

#[test]
fn it_says_what_would_make_the_samples_tell_more() {
    let sandbox = Sandbox::new();
    sandbox.write("spin.c", "int main(void) { for (volatile int i = 0; i < 1e8; i++); }");
    sandbox.run("gcc spin.c -o named && strip named -o bare").ok();
    let says = |line: &str, words: &str| sandbox.run(&format!("omnitrace-sample {line}")).ok().stderr.contains(words);
    assert!(says("./bare", "bare is stripped") && !says("./named", "stripped"));
    assert!(says("sleep 0.6", "--realtime"));
    assert!(!sandbox.run("omnitrace-run --sample realtime -- sleep 0.6").ok().stderr.contains("--realtime"));
    assert!(!says("--realtime sleep 0.6", "--realtime") && !says("-d 0.1 sleep 0.6", "--realtime"));
}

#[test]
fn a_threads_life_is_not_among_the_calls() {
    let summary = Sandbox::with("known_times.c", "").run("omnitrace-sample ./app").ok().stderr;
    let table = summary.split("\n\n").find(|table| table.contains("pthread call")).unwrap();
    assert!(table.contains("pthread_join") && !table.contains("start_thread"), "{summary}");
}
