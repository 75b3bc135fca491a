-- Shows sigcast's packets in Wireshark. It verifies nothing: every field is the packet's own claim.
-- See docs/reference/wireshark.md. Licence: MIT or Apache-2.0.
--
-- Lua 5.2 and 5.4 share no bit operators and no 64-bit integers, so this uses neither.

local sigcast = Proto("sigcast", "sigcast signed packets")
-- A post-dissector needs a protocol of its own. What it finds is shown under the one above.
local trailers = Proto("sigcast_trailers", "sigcast group trailer search")

local fields = { signed_at = ProtoField.absolute_time("sigcast.signed_at", "Signed at", base.UTC) }
for kind, titles in pairs({
  string = { type = "Type", form = "Form", run = "Run", mark = "Mark" },
  bool = { ["end"] = "Last block of its flow", nat = "NAT mode" },
  bytes = { salt = "Salt", key_hint = "Key hint", stream_hint = "Stream hint", payload = "Payload",
    mask = "Mask", group = "Group", t1 = "T1" },
  uint32 = { sequence = "Sequence", index = "Index", count = "Count", needed = "Shards needed",
    degree = "Degree (0 is a star)", node_bytes = "Node bytes", payload_length = "Payload length",
    ["piece.index"] = "Piece index", ["piece.count"] = "Piece count", epoch = "Epoch",
    covers = "Packets covered" },
  uint64 = { block_id = "Block id", number = "Mask number" },
}) do
  for name, title in pairs(titles) do fields[name] = ProtoField[kind]("sigcast." .. name, title) end
end
sigcast.fields = fields

local faults = {
  malformed = ProtoExpert.new("sigcast.malformed", "Malformed sigcast packet",
    expert.group.MALFORMED, expert.severity.ERROR),
  truncated = ProtoExpert.new("sigcast.truncated", "The capture holds only the packet's start",
    expert.group.UNDECODED, expert.severity.NOTE),
}
sigcast.experts = faults

sigcast.prefs.inner = Pref.string("Payload dissector", "",
  "Such as rtp or syslog, or data for none. If empty, MPEG-TS is recognised, bare or in RTP")

local DAY, YEAR_2025, YEAR_10000 = 86400, 1735689600, 253402300800
local NODE_BYTES, FORMS = { 32, 20, 16 }, { "block", "window", "covered" }
local VERSIONS, MARKS = { [0xD] = 1, [0xC] = 2 }, { "start", "end" }
local SHARDS =
  { SCM = "manifest_shard", SCR = "repair_shard", SCA = "announcement_shard", SCS = "seal_shard" }
local LAST_MILLISECOND = UInt64.max() / 1000
local FOOTER = 25

local function div(a, b) return math.floor(a / b) end
local function has(flags, flag) return div(flags, flag) % 2 == 1 end

-- A reader collects items and shows none, so that a heuristic can still decline.
local Reader = {}
Reader.__index = Reader

function Reader:require(holds, why, kind)
  if not holds then
    self.type, self.why = kind or "malformed", why
    error(self)
  end
end

function Reader:skip(len, what)
  self:require(self.at + len <= self.length, "it ends within its " .. what)
  self.at = self.at + len
end

function Reader:take(len, what)
  self:skip(len, what or "header")
  self:require(self.at <= self.tvb:len(), nil, "truncated")
  return self.tvb(self.at - len, len)
end

function Reader:put(name, range, value)
  self.items[#self.items + 1] = { name, range, value }
  return value
end

function Reader:bytes(name, len) self:put(name, self:take(len)) end

function Reader:number(name, len)
  local range = self:take(len)
  return self:put(name, range, range:uint())
end

-- Parts that nobody filters on get a line of text, and no name to keep for ever.
function Reader:part(title, len)
  if len > 0 then self:put(title, self:take(len, title:lower())) end
end

function Reader:time(range, per_second)
  local ticks = range:uint64()
  self.seconds = math.min((ticks / per_second):tonumber(), YEAR_10000 - 1)
  local nanos = (ticks % per_second):tonumber() * div(1e9, per_second)
  self:put("signed_at", range, NSTime.new(self.seconds, nanos))
end

function Reader:block_id()
  local range = self:take(7)
  self:time(range, 1000000)
  self:put("block_id", range, range:uint64())
end

function Reader:rest() return self.at < self.length and self:take(self.length - self.at) end

local function read(parse, tvb, length, ...)
  local r = setmetatable({ tvb = tvb, length = length, at = 0, items = {} }, Reader)
  local ok, thrown = pcall(parse, r, ...)
  if not ok and thrown ~= r then error(thrown, 0) end
  return r
end

local function path_nodes(index, count, degree)
  local nodes, full = 0, degree == 0 and count or degree
  while count > 1 do
    index = div(index, full)
    nodes = nodes + math.min(full, count - index * full) - 1
    count = math.ceil(count / full)
  end
  return nodes
end

-- A mark has the fields of a piece, with a count that no payload has.
local function piece_or_mark(r, version)
  local id, index, count = r:take(8), r:take(2), r:take(2)
  if version == 2 and count:uint() == 0 then
    local mark = MARKS[index:uint() + 1]
    r:require(mark, "its mark is of an unknown kind")
    r:put("mark", index, mark)
    r:require(id:uint64() == UInt64(0), "its mark has a payload id")
    r.is_mark, r.summary = true, r.summary .. " mark=" .. mark
    return
  end
  r:put("Payload id", id)
  r.piece = {
    index = r:put("piece.index", index, index:uint()),
    count = r:put("piece.count", count, count:uint()),
    name = tostring(r.tvb(21, 6):bytes()) .. tostring(id:bytes()),
  }
  r:require(r.piece.count >= 2 and r.piece.index < r.piece.count, "its piece fields disagree")
end

local function packet(r, arrived)
  local first = r:take(1)
  local flags, tree = first:uint(), r:take(1)
  local width, degree = NODE_BYTES[div(tree:uint(), 64) + 1], tree:uint() % 64
  r:put("end", first, has(flags, 1))
  r:require(width, "its width code is 3")
  r:put("node_bytes", tree, width)
  r:block_id()
  r:bytes("salt", 12)
  local version = VERSIONS[div(flags, 16)]
  if version == 2 then
    local run = width == 32 and r.tvb(15, 6) or r.tvb(17, 4)
    r:put("run", run, ("0000" .. run:bytes():tohex(true)):sub(-12))
  end
  r:bytes("key_hint", 1)
  r:bytes("stream_hint", 1)
  local sequence = r:number("sequence", 4)
  local place = r:take(has(flags, 4) and 4 or 1)
  local half = has(flags, 4) and 65536 or 16
  local index = r:put("index", place, div(place:uint(), half))
  local count = r:put("count", place, place:uint() % half + 1)
  r:require(index < count, "its index is not less than its count")
  r:require(half == 16 or count > 16, "its place has the long form without need")
  if degree == 1 then
    degree = r:number("degree", 2)
    r:require(degree > 63, "its degree has the long form without need")
  else
    r:put("degree", tree, degree)
  end
  local signature = has(flags, 8) and r:take(2):uint() or 64
  r:require(has(flags, 8) == (signature ~= 64), "it states a signature length of 64")
  r.summary = ("sequence=%d index=%d count=%d"):format(sequence, index, count)
  if has(flags, 2) then piece_or_mark(r, version) end
  if has(flags, 1) then r.summary = r.summary .. " end" end
  local path = path_nodes(index, count, degree) * width
  r:require(r.at + signature + path <= r.length, "it ends before its path does")
  r:require(r.at + signature + path <= 65536, "its proof is longer than 65,536 bytes")
  r:require(not r.is_mark or r.at + signature + path == r.length, "its mark has a payload")
  r.type, r.key_hint = "packet", r.tvb(21, 1):uint()
  -- Signing a capture keeps its frames' times, so the two can be years apart.
  r.is_likely = math.abs(r.seconds - arrived) <= DAY
    or r.seconds >= YEAR_2025 and r.seconds <= os.time() + DAY
  r:put("payload_length", nil, r.length - r.at - signature - path)
  r:part("Signature", signature)
  r:part("Path", path)
  r.payload = r:rest()
  if r.payload then r:put("payload", r.payload) end
end

local function shard(r)
  r.type, r.is_likely = SHARDS[r:take(4):bytes():raw():sub(2)], true
  r:bytes("key_hint", 1)
  r:block_id()
  r:bytes("salt", 12)
  local size = r:take(4):uint()
  local needed, count, index = r:number("needed", 2), r:number("count", 2), r:number("index", 2)
  r:require(size <= 3145728 and needed >= 1 and needed <= math.min(size, 16384),
    "its size and the number of shards needed disagree")
  r:require(count >= needed and count <= 3 * needed + 32, "its count is out of range")
  r:require(index < count, "its index is not less than its count")
  local path, content = path_nodes(index, count, 2) * 16, 2 * math.ceil(size / (2 * needed))
  r:require(r.at + path + content == r.length, "its length is not what its header implies")
  r.summary = ("index=%d count=%d needed=%d"):format(index, count, needed)
  r:part("Path", path)
  r:part("Content", content)
end

local function command(r)
  r.type, r.is_likely = "command", true
  r:skip(3, "header")
  r:bytes("key_hint", 4)
  r:bytes("stream_hint", 1)
  local time, number = r:take(7), r:take(7)
  r:time(time, 1000)
  r.summary = "number=" .. tostring(r:put("number", number, number:uint64()))
  r:bytes("mask", 16)
  r:require(time:uint64() <= LAST_MILLISECOND, "its time is out of range")
  r:require(r.length <= 1452, "it is longer than 1452 bytes")
  r:require(r.length - r.at >= 256, "it is too short for any key's signature")
  -- Only the key tells where one ends and the other starts.
  r:part("Signature and body", r.length - r.at)
end

-- The lengths of the IP packet at `at` and of its fixed header, by that header.
local function ip_lengths(tvb, at)
  if at + 20 > tvb:len() then return nil end
  local first = tvb(at, 1):uint()
  if first >= 0x45 and first <= 0x4f then return tvb(at + 2, 2):uint(), first % 16 * 4 end
  if div(first, 16) == 6 then return 40 + tvb(at + 4, 2):uint(), 40 end
end

-- The piece that starts here and has `len` bytes.
local function piece_of_packet(r, index, count, id, len)
  r:put("Packet id", id)
  r:require(index < count, "its piece fields disagree")
  r:require(len > 0, "it is empty")
  r.type, r.is_tunnel = "tunnel_piece", true
  r.piece = { index = index, count = count, name = tostring(id:bytes()) }
  local stated = ip_lengths(r.tvb, r.at)
  r.is_likely = index == 0 and stated and stated > len * (count - 1) and stated <= len * count
end

local function tunnel_piece(r)
  r:skip(1, "header")
  local index, count, id = r:number("piece.index", 1), r:number("piece.count", 1), r:take(4)
  r:require(count <= 128, "its piece fields disagree")
  piece_of_packet(r, index, count, id, r.length - r.at)
  r.payload = r:rest()
end

local TUNNEL_KINDS =
  { "hello", "cookie", "unknown", "join", "answer", "packet", "keepalive", "goodbye" }
local TUNNEL_LENGTHS =
  { hello = 75, cookie = 75, unknown = 11, keepalive = 37, goodbye = 37 }
local TUNNEL_TAG = 16

local function tunnel_datagram(r)
  r:skip(2, "header")
  local kind = TUNNEL_KINDS[r:take(1):uint()]
  r:require(kind, "its kind is unknown")
  if kind ~= "packet" then
    r:require(r.length == (TUNNEL_LENGTHS[kind] or r.length), "its length does not fit its kind")
    r.type, r.summary, r.is_likely = "tunnel_control", kind, TUNNEL_LENGTHS[kind] ~= nil
    return
  end
  local id = r:take(16)
  local index, count = r:number("piece.index", 1), r:number("piece.count", 1)
  local len = r.length - r.at - TUNNEL_TAG
  piece_of_packet(r, index, count, id, len)
  r.payload = r:take(len, "piece")
  r:put("payload", r.payload)
  r:part("Tag", TUNNEL_TAG)
end

-- No trailer can start before `floor`.
local function trailer(r, floor)
  r:require(r.length - floor >= FOOTER, "its footer overlaps the IP header")
  local footer = r.tvb(r.length - FOOTER, FOOTER)
  local count, index, flags = footer(18, 1):uint(), footer(19, 1):uint(), footer(20, 1):uint()
  local form = FORMS[flags % 4 + 1]
  r:put("group", footer(0, 8))
  r:put("epoch", footer(8, 2), footer(8, 2):uint())
  r:require(form and flags < 16, "its flags are unknown")
  r:put("form", footer(20, 1), form)
  r:put("nat", footer(20, 1), has(flags, 4))
  r:put("covers", footer(18, 1), count + 1)
  local leaves = ({ block = count + 1, window = 1, covered = count })[form]
  r:require(index < leaves, "its index is out of range")
  local path, signature = path_nodes(index, leaves, 2) * 32, has(flags, 8) and 1136 or 368
  local proof = path + ({ block = 0, window = 32, covered = 88 })[form]
  local tie = footer(24, 1):uint() == 2 and 16 or 0
  r.at = r.length - FOOTER - tie - signature - proof
  r:require(r.at >= floor, "it is longer than its packet")
  r.type, r.start = "group_packet", r.at
  r.summary = ("epoch=%d form=%s covers=%d"):format(footer(8, 2):uint(), form, count + 1)
  r:time(form == "covered" and r.tvb(r.at + path + 48, 8) or footer(10, 8), 1)
  r:put("t1", r.tvb(r.at + proof, 48))
  r:part("Proof", proof)
  r:part("Signature", signature)
  r:part("Tie", tie)
end

local function ends_with_magic(tvb, stop)
  local last = stop >= 4 and stop <= tvb:len() and tvb(stop - 4, 4):uint()
  return last == 0x53434701 or last == 0x53434702
end

local function read_datagram(tvb, pinfo)
  local start = tvb:len() > 0 and tvb(0, math.min(4, tvb:len())):bytes():raw() or "\0"
  local first = start:byte()
  local parse = VERSIONS[div(first, 16)] and packet
    or first == 0xE1 and SHARDS[start:sub(2)] and shard
    or start:sub(1, 3) == "\xE2SC" and command
    or start:sub(1, 2) == "\xE3\x82" and tunnel_datagram
    or first == 0xE3 and tunnel_piece
  return parse and read(parse, tvb, tvb:reported_len(), pinfo.abs_ts)
end

local function describe(r)
  local words = { r.type }
  words[#words + 1] = r.summary
  if r.piece and r.piece.count > 1 then
    words[#words + 1] = ("piece=%d/%d"):format(r.piece.index, r.piece.count)
  end
  return table.concat(words, " ") .. " (not verified)"
end

local function show(r, tree, range)
  local top = tree:add(sigcast, range):set_text("sigcast " .. describe(r))
  top:add(fields.type, r.type):set_generated()
  for _, item in ipairs(r.items) do
    local known, where, value = fields[item[1]], item[2], item[3]
    if not known then
      top:add(where, ("%s: %d bytes"):format(item[1], where:len()))
    elseif not where then
      top:add(known, value):set_generated()
    elseif value == nil then
      top:add(known, where)
    else
      top:add(known, where, value)
    end
  end
  if r.why then
    top:add_proto_expert_info(faults.malformed, "Malformed: " .. r.why)
  elseif r.type == "truncated" then
    top:add_proto_expert_info(faults.truncated)
  end
end

local function show_trailer(r, pinfo, tree)
  local start = r.start or math.max(0, r.length - FOOTER)
  show(r, tree, r.tvb(start, r.length - start))
  pinfo.cols.info:append(" [sigcast " .. describe(r) .. "]")
end

-- Results are kept by frame, since Wireshark comes back to frames in any order.
local known_from, last_hint, unfinished, joined, depth
function sigcast.init()
  known_from, last_hint, unfinished, joined, depth = {}, {}, {}, {}, 0
end

local function flow_of(pinfo)
  return ("%s %d %s %d"):format(tostring(pinfo.src), pinfo.src_port, tostring(pinfo.dst),
    pinfo.dst_port)
end

-- The whole payload, if this frame completes it.
local function whole(r, pinfo)
  local piece = r.piece
  if not piece or piece.count == 1 then return r.payload and r.payload:tvb() end
  local name = ("%s %s %d"):format(flow_of(pinfo), piece.name, piece.count)
  local place = ("%d %s"):format(pinfo.number, name)
  if not pinfo.visited then
    local parts = unfinished[name] or { missing = piece.count }
    if not parts[piece.index + 1] then parts.missing = parts.missing - 1 end
    parts[piece.index + 1] = r.payload and r.payload:bytes():raw() or ""
    unfinished[name] = parts.missing > 0 and parts or nil
    if parts.missing == 0 then joined[place] = table.concat(parts) end
  end
  if (joined[place] or "") ~= "" then return ByteArray.new(joined[place], true):tvb("Joined") end
end

local function hand_on(name, tvb, pinfo, tree)
  -- Tunnels can nest without end. And another dissector's exception, which Wireshark has
  -- already shown, comes back here as a Lua error.
  if depth >= 4 then return end
  depth = depth + 1
  pcall(function() Dissector.get(name):call(tvb, pinfo, tree) end)
  depth = depth - 1
end

-- UDP's own heuristics are not tried: some would take over the whole conversation.
local function guess(tvb)
  if tvb:len() < 188 then return nil end
  if tvb:len() % 188 == 0 and tvb(0, 1):uint() == 0x47 then return "mp2t" end
  if div(tvb(0, 1):uint(), 64) == 2 and tvb(1, 1):uint() % 128 == 33 then return "rtp" end
end

-- The IP packet as it was before signing, so that TCP does not take the trailer for data.
local function without_trailer(tvb, len, header)
  local bytes = tvb(0, len):bytes()
  local function set(at, value)
    bytes:set_index(at, div(value, 256))
    bytes:set_index(at + 1, value % 256)
  end
  if div(tvb(0, 1):uint(), 16) == 6 then
    set(4, len - header)
  else
    set(2, len)
    -- Adjusted, not made anew, so that a wrong checksum stays wrong.
    set(10, (tvb(10, 2):uint() + tvb:len() - len) % 0xFFFF)
  end
  return bytes:tvb("Without its trailer")
end

local function show_tunnelled(tvb, pinfo, tree)
  local stated, header = ip_lengths(tvb, 0)
  local r = ends_with_magic(tvb, tvb:len()) and read(trailer, tvb, tvb:len(), header or 20)
  if r and stated ~= tvb:len() then
    r.type, r.why, r.start = "malformed", "its IP header states another length", nil
  end
  if not r or r.start then
    hand_on("ip", r and without_trailer(tvb, r.start, header) or tvb, pinfo, tree)
  end
  if r then show_trailer(r, pinfo, tree) end
end

local function dissect(r, tvb, pinfo, tree)
  pinfo.cols.protocol = "sigcast"
  pinfo.cols.info = describe(r)
  show(r, tree, tvb())
  -- An ICMP error's quotation is no piece that arrived.
  local payload = not faults[r.type] and not pinfo.in_error_pkt and whole(r, pinfo)
  if payload and r.is_tunnel then
    show_tunnelled(payload, pinfo, tree)
  elseif payload then
    local inner = sigcast.prefs.inner ~= "" and sigcast.prefs.inner or guess(payload)
    if inner then
      pinfo.cols.info:append(" ")
      pinfo.cols.info:fence()
      hand_on(inner, payload, pinfo, tree)
    end
  end
end

function sigcast.dissector(tvb, pinfo, tree)
  local other = { type = tvb:len() < tvb:reported_len() and "truncated" or "unsigned", items = {} }
  dissect(read_datagram(tvb, pinfo) or other, tvb, pinfo, tree)
  return tvb:len()
end
DissectorTable.get("udp.port"):add_for_decode_as(sigcast)

sigcast:register_heuristic("udp", function(tvb, pinfo, tree)
  local r = read_datagram(tvb, pinfo)
  if not r then return false end
  local flow = flow_of(pinfo)
  if r.is_likely and not pinfo.visited and not known_from[flow] then
    -- A packet has only four bits of magic, so it takes two of one key to vouch for damaged ones.
    if not r.key_hint or r.key_hint == last_hint[flow] then known_from[flow] = pinfo.number end
    last_hint[flow] = r.key_hint
  end
  if not r.is_likely and pinfo.number < (known_from[flow] or math.huge) then return false end
  dissect(r, tvb, pinfo, tree)
  return true
end)

local families = {
  { header = Field.new("ip.hdr_len"), joined = Field.new("ip.reassembled.data") },
  { header = Field.new("ipv6.version"), joined = Field.new("ipv6.reassembled.data") },
}

-- Where the payload of the IP packet at `at` starts and ends, in what, and its protocol.
local function ip_payload(tvb, at, family)
  local stated, header = ip_lengths(tvb, at)
  if not stated or stated <= header or at + stated > tvb:len() then return nil end
  local protocol, is_fragment = tvb(at + 9, 1):uint(), tvb(at + 6, 2):uint() % 0x4000 ~= 0
  if div(tvb(at, 1):uint(), 16) == 6 then
    is_fragment = tvb(at + 6, 1):uint() == 44 and stated >= 48 and tvb(at + 42, 2):uint() ~= 0
    protocol = tvb(is_fragment and at + 40 or at + 6, 1):uint()
  end
  if not is_fragment then return at + header, at + stated, tvb, protocol end
  local data = family.joined()
  if data then return 0, data.len, data.source, protocol end
end

function trailers.dissector(_, pinfo, tree)
  local found
  for _, family in ipairs(families) do
    for _, header in ipairs({ family.header() }) do
      local start, stop, tvb, protocol = ip_payload(header.source, header.offset, family)
      -- A trailer lies beyond UDP's length. One within it belongs to what UDP carries.
      if start and stop - start >= 8 and ends_with_magic(tvb, stop)
        and (protocol ~= 17 or start + tvb(start + 4, 2):uint() ~= stop) then
        found = read(trailer, tvb, stop, start)
      end
    end
  end
  if found then show_trailer(found, pinfo, tree) end
end
register_postdissector(trailers)
