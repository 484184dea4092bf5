use super::*;
use omnitrace_events::message::Phase;
use std::collections::BTreeMap;

/// Numbers of every size, with small ones and so repetitions the likeliest.
fn number(random: &mut fastrand::Rng) -> u64 {
    random.u64(..) >> [16, 40, 50, 58, 62, 63][random.usize(..6)]
}

fn invent<'a>(random: &mut fastrand::Rng, payloads: &'a [u8]) -> Vec<Item<'a>> {
    let (mut time, mut stack, count) = (number(random), 0u64, random.usize(..3000));
    let item = |_| {
        time += number(random) >> 16;
        if random.u8(..3) > 0 {
            stack = if random.bool() { stack.wrapping_add(number(random)) } else { stack.wrapping_sub(number(random)) };
            return Item::Probe(Probe { time: Nanos(time), stack, tag: Tag::new(number(random) as u32 % 5000, 1) });
        }
        Item::Message(Message {
            api: random.u8(..3),
            phase: [Phase::Begin, Phase::End, Phase::Other][random.usize(..3)],
            operation: number(random) as u16,
            time: Nanos(time),
            value: number(random).wrapping_sub(1),
            payload: &payloads[random.usize(..2)..][..number(random) as usize % 200],
        })
    };
    (0..count).map(item).collect()
}

fn pack(packer: &mut Packer, items: &[Item<'_>], counts: &mut Vec<(Tag, u32)>) -> bytes::Bytes {
    for run in items.chunk_by(|a, b| matches!((a, b), (Item::Probe(_), Item::Probe(_)))) {
        let mut probes = run.iter().map_while(|item| if let Item::Probe(probe) = item { Some(*probe) } else { None });
        match &run[0] {
            Item::Probe(_) => packer.probes(run.len(), || probes.next()),
            Item::Message(message) => packer.message(message),
        }
    }
    packer.finish(counts).0
}

/// It takes some of the probes by the fast path, and refuses others there.
fn unpack<'a>(unpacker: &mut Unpacker, block: &'a [u8], random: &mut fastrand::Rng) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    unpacker.start();
    loop {
        unpacker.probes(block, |probe| random.bool().then(|| items.push(Item::Probe(probe))).is_some());
        let Some(item) = unpacker.next(block) else { return items };
        items.push(item);
    }
}

#[test]
fn blocks_read_back_as_they_were_packed_and_their_probes_are_counted() {
    let mut random = fastrand::Rng::with_seed(14);
    let payloads: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(256).collect();
    let (mut packer, mut unpacker) = (Packer::default(), Unpacker::default());
    for _ in 0..300 {
        let (items, mut counts) = (invent(&mut random, &payloads), Vec::new());
        let block = pack(&mut packer, &items, &mut counts);
        assert_eq!(unpack(&mut unpacker, &block, &mut random), items);
        assert!(unpacker.is_at_end(&block));
        let (mut counted, mut fired) = (BTreeMap::<u32, u32>::new(), BTreeMap::<u32, u32>::new());
        counts.iter().for_each(|&(tag, count)| *counted.entry(tag.0).or_default() += count);
        for item in &items {
            if let Item::Probe(probe) = item {
                *fired.entry(probe.tag.0).or_default() += 1;
            }
        }
        assert_eq!(counted, fired);
    }
}

#[test]
fn a_repeated_call_takes_six_bytes() {
    let probe = |step: u64| Probe { time: Nanos(step * 100), stack: 1 << 46, tag: Tag::new(7, 1 + step as u32 % 2) };
    let items: Vec<_> = (0..20_000).map(|step| Item::Probe(probe(step))).collect();
    assert!(pack(&mut Packer::default(), &items, &mut Vec::new()).len() < 60_050);
}

#[test]
fn calls_of_more_functions_than_the_table_holds_take_little_over_twelve_bytes() {
    let (mut random, mut counts) = (fastrand::Rng::with_seed(16), Vec::new());
    let probe = |step: u64| {
        // A few records fit no literal.
        let stack = (1 << 46) + if random.u32(..500) == 0 { number(&mut random) } else { 8 * random.u64(..2100) };
        let id = if random.u32(..500) == 0 { random.u32(..Tag::ID_LIMIT) } else { random.u32(..3000) };
        Item::Probe(Probe { time: Nanos(step * 100 + step / 700 * 16_300), stack, tag: Tag::new(id, 1) })
    };
    let items: Vec<_> = (0..200_000).map(probe).collect();
    let (block, mut unpacker) = (pack(&mut Packer::default(), &items, &mut counts), Unpacker::default());
    assert!(block.len() < 13 * items.len() / 2, "{}", block.len());
    assert!(unpack(&mut unpacker, &block, &mut random) == items && unpacker.is_at_end(&block));
    assert!(counts.len() < 4000 && counts.iter().map(|&(_, times)| times as usize).sum::<usize>() == items.len());
}

#[test]
fn a_damaged_block_gives_items_in_order_and_then_stops() {
    let mut random = fastrand::Rng::with_seed(15);
    let (payloads, mut unpacker, mut noticed) = ([7; 256], Unpacker::default(), 0);
    for _ in 0..500 {
        let mut block = pack(&mut Packer::default(), &invent(&mut random, &payloads), &mut Vec::new()).to_vec();
        for _ in 0..random.usize(1..20) {
            let at = random.usize(..block.len());
            block[at] = random.u8(..);
        }
        let times = unpack(&mut unpacker, &block, &mut random).into_iter().map(|item| match item {
            Item::Probe(probe) => probe.time,
            Item::Message(message) => message.time,
        });
        assert!(times.is_sorted());
        noticed += u32::from(!unpacker.is_at_end(&block));
    }
    assert!(noticed > 250, "{noticed}");
}
