//! Controls recordings from another terminal.

use omnitrace_recorder::{Order, send_order};

fn main() -> std::process::ExitCode {
    let matches = omnitrace_settings::session_command().get_matches();
    let [name, order] = ["name", "order"].map(|id| matches.get_one::<String>(id).expect("it is required"));
    let (order, outcome) = match order.as_str() {
        "start" => (Order::Start, "recording"),
        "stop" => (Order::Stop, "paused"),
        _ => (Order::Exit, "finished"),
    };
    let sent = send_order(name, order).map(|recorders| eprintln!("omnitrace-session: {recorders} {outcome}"));
    omnitrace::exit_code("omnitrace-session", sent)
}
