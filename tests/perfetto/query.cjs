// query.cjs UI_FOLDER TRACE SQL... : loads TRACE into Perfetto's own trace processor, which UI_FOLDER holds as
// WebAssembly, and prints each query's rows as one line of JSON.
//
// The processor is packaged as a web worker. This plays the browser to it and speaks its RPC protocol, which is
// `TraceProcessorRpc` in Perfetto's trace_processor.proto.
const fs = require('fs');
const path = require('path');
const v8 = require('v8');

const APPEND_TRACE_DATA = 1, FINALIZE_TRACE_DATA = 2, QUERY = 3;
// Optimising the processor's code takes four times as long as loading a small trace without that.
const WORTH_OPTIMISING_BYTES = 4 << 20;

function varint(value) {
  const bytes = [];
  for (; value > 127; value = Math.floor(value / 128)) bytes.push((value % 128) | 128);
  return Buffer.from([...bytes, value]);
}

const numberField = (field, value) => Buffer.concat([varint(field * 8), varint(value)]);
const bytesField = (field, bytes) => Buffer.concat([varint(field * 8 + 2), varint(bytes.length), bytes]);

class Reader {
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  varint() {
    let value = 0n;
    for (let shift = 0n; ; shift += 7n) {
      const byte = this.bytes[this.at++];
      value |= BigInt(byte & 127) << shift;
      if (byte < 128) return value;
    }
  }

  take(length) {
    return this.bytes.subarray(this.at, (this.at += length));
  }
}

// The values of the fields of `messages` whose numbers pass `isWanted`.
function fields(messages, isWanted) {
  const values = [];
  for (const reader of messages.map((message) => new Reader(message))) {
    while (reader.at < reader.bytes.length) {
      const key = Number(reader.varint()), type = key & 7;
      const value = type === 0 ? reader.varint() : reader.take(type === 2 ? Number(reader.varint()) : type === 1 ? 8 : 4);
      if (isWanted(key >> 3)) values.push(value);
    }
  }
  return values;
}

const field = (messages, number) => fields(messages, (found) => found === number);

function throwAny(errors) {
  for (const error of errors) if (error.length) throw new Error(error.toString());
}

async function startProcessor(folder) {
  const worker = { location: { href: 'file:///engine_bundle.js' } };
  class Request {
    open(_method, url) {
      this.url = url;
    }

    send() {
      this.response = fs.readFileSync(path.join(folder, path.basename(this.url)));
    }
  }
  const quiet = { log() {}, warn() {}, error() {} };
  const source = fs.readFileSync(path.join(folder, 'engine_bundle.js'), 'utf8');
  new Function('self', 'XMLHttpRequest', 'WorkerGlobalScope', 'process', 'console', source)(worker, Request, class {}, undefined, quiet);
  await new Promise((resolve) => setImmediate(resolve));

  let replies = [], sequence = 0;
  const port = { postMessage: (data) => replies.push(Buffer.from(data.buffer)) };
  worker.onmessage({ data: port });
  return (method, argument = Buffer.alloc(0)) => {
    replies = [];
    port.onmessage({ data: bytesField(1, Buffer.concat([numberField(1, sequence++), numberField(2, method), argument])) });
    const messages = field([Buffer.concat(replies)], 1);
    throwAny(field(messages, 5));
    return fields(messages, (number) => number > 200);
  };
}

function rows(results) {
  throwAny(field(results, 2));
  const cells = field(results, 3).flatMap((batch) => {
    const column = (number) => Buffer.concat(field([batch], number));
    const integers = new Reader(column(2)), doubles = new Reader(column(3)), strings = column(5).toString().split('\0').reverse();
    const read = { 2: () => BigInt.asIntN(64, integers.varint()), 3: () => doubles.take(8).readDoubleLE(), 4: () => strings.pop() };
    return [...column(1)].map((type) => String(read[type]?.() ?? ''));
  });
  const width = field(results, 1).length;
  return Array.from({ length: cells.length / width }, (_, row) => cells.slice(row * width, (row + 1) * width));
}

async function main([folder, trace, ...queries]) {
  if (fs.statSync(trace).size < WORTH_OPTIMISING_BYTES) {
    v8.setFlagsFromString('--wasm-lazy-compilation --wasm-lazy-validation --no-wasm-tier-up --no-wasm-dynamic-tiering');
  }
  const call = await startProcessor(path.join(folder, fs.readdirSync(folder).find((name) => /^v\d/.test(name))));
  const file = fs.openSync(trace, 'r'), buffer = Buffer.alloc(16 << 20);
  for (let length; (length = fs.readSync(file, buffer)) > 0; ) {
    throwAny(field(call(APPEND_TRACE_DATA, bytesField(101, buffer.subarray(0, length))), 2));
  }
  throwAny(field(call(FINALIZE_TRACE_DATA), 1));
  for (const sql of queries) console.log(JSON.stringify(rows(call(QUERY, bytesField(103, bytesField(1, Buffer.from(sql)))))));
}

main(process.argv.slice(2));
