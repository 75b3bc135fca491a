// sigcast: a public-key signature on every packet of a flow. MIT or Apache-2.0.
// Generated from crates/sigcast-c by its tests. Do not edit.
//
// A function that can fail returns SIGCAST_OK or a negative status, and sigcast_error() then says
// why. No pointer may be null unless its comment allows that, or it is an array of length zero.
// The library opens no sockets, reads no clock and starts no threads.
//
// An object from _new, _parse or _generate is released with its _free, which takes null too. What
// was made from it lives on. Threads may share an object, and calls on it then take turns. But
// verdicts end with the next call on their verifier, so guard a shared one with a lock of your own.

#ifndef SIGCAST_H
#define SIGCAST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// An optional field that is left out.
#define SIGCAST_ABSENT 0

// In `integer`, as 0 or 1.
#define SIGCAST_BOOLEAN 1

#define SIGCAST_INTEGER 2

// UTF-8 in `bytes`. A signer also takes an address as text.
#define SIGCAST_TEXT 3

#define SIGCAST_BYTES 4

// 4 or 16 `bytes`, in network order.
#define SIGCAST_ADDRESS 5

// No command's datagram is longer.
#define SIGCAST_MAX_COMMAND 1452

// That the server was shown a document with this hash.
#define SIGCAST_RECEIPT 1

// That the service itself issued the document. Never sign one for a client's own hash.
#define SIGCAST_DOCUMENT 2

// For a time: no limit.
#define SIGCAST_NO_LIMIT 18446744073709551615ull

// Signer: the most packets in a block, up to 65,536. The default is 256.
#define SIGCAST_BLOCK 1

// Signer: microseconds for which a block stays open. The default is 1,000, or 100,000 if detached.
#define SIGCAST_DELAY 2

// Signer: the tree's degree, or 0 for a star. The default is 2.
#define SIGCAST_DEGREE 3

// Signer: 32 (the default), 20 or 16.
#define SIGCAST_NODE_BYTES 4

// Signer: no packet is longer. The default, 1472, suits UDP over IPv4 with an MTU of 1500.
#define SIGCAST_MAX_PACKET 5

// Signer and verifier: 1 if payloads travel untouched, and the signer's packets are manifests.
#define SIGCAST_DETACHED 6

// Detached signer: the loss that manifests survive, in percent up to 50. The default is 10.
#define SIGCAST_REDUNDANCY 7

// Any verifier: microseconds by which a datagram's date may differ from `now`. The default is ten
// seconds, and for messages no limit.
#define SIGCAST_MAX_AGE 8

// Verifier: microseconds for which a datagram waits for its proof. The default is two seconds.
#define SIGCAST_HOLD 9

// Any verifier: 1 for a recording. Age and hold then have no limit by default, checks that fail are
// not throttled, no command is superseded, and a trust list counts after its end.
#define SIGCAST_RECORDED 10

// Command signer: how many masks are kept ready, up to 65,536. The default is 4,096.
#define SIGCAST_MASKS 11

// Command verifier, in place of a clock: microseconds by which a command may be older than the
// newest one delivered.
#define SIGCAST_MAX_LAG 12

// Message verifier: 1 to make a message that it has delivered before a `SIGCAST_DUPLICATE`.
#define SIGCAST_MARK_REPEATS 13

// Verifies them, perhaps within limits.
typedef struct sigcast_command_public_key sigcast_command_public_key;

// Signs the commands of one schema.
typedef struct sigcast_command_secret_key sigcast_command_secret_key;

// Signs one stream's commands: in microseconds while a mask is ready, and otherwise in the time
// of an RSA signature. Its pool of masks starts empty, also in the child of a fork.
typedef struct sigcast_command_signer sigcast_command_signer;

// Delivers each authentic command of one stream once, and nothing else. A command that comes after
// a later one for its target is `SIGCAST_SUPERSEDED`.
typedef struct sigcast_command_verifier sigcast_command_verifier;

// A secret that forgets each period's key, from `sigcast keygen --forward`.
typedef struct sigcast_forward_key sigcast_forward_key;

// Signs receipts. It keeps no state.
typedef struct sigcast_issuer sigcast_issuer;

// Gives each message a proof, to go in its header "Sigcast-Proof". One signature covers a batch.
typedef struct sigcast_message_signer sigcast_message_signer;

// Verifies messages of any topics and publishers, in any order. It checks each batch's signature once.
typedef struct sigcast_message_verifier sigcast_message_verifier;

typedef struct sigcast_public_key sigcast_public_key;

// Signs flows and receipts. It is wiped once it and all that was made from it are freed.
typedef struct sigcast_secret_key sigcast_secret_key;

// Signs one stream: push what has arrived, take and send until nothing comes, and then wait for
// more, but no longer than its timeout.
typedef struct sigcast_signer sigcast_signer;

// Says which key may sign which streams or topics, between which dates, and which keys are revoked.
// A verifier ignores a list that is older than its last. Once the list has ended, a verifier without
// `SIGCAST_RECORDED` trusts none of its keys.
typedef struct sigcast_trust_list sigcast_trust_list;

// Delivers each authentic payload of one stream once, and nothing else.
typedef struct sigcast_verifier sigcast_verifier;

// Whether a call did its work. What became of a datagram is a `sigcast_outcome`.
typedef int32_t sigcast_status;

// Bytes to read.
typedef struct sigcast_bytes {
  const uint8_t *data;
  size_t len;
} sigcast_bytes;

// Room to write to. The library sets `len` to what it wrote, or to what it would need.
typedef struct sigcast_buffer {
  uint8_t *data;
  size_t capacity;
  size_t len;
} sigcast_buffer;

typedef struct sigcast_value {
  // One of `SIGCAST_ABSENT` to `SIGCAST_ADDRESS`.
  uint32_t kind;
  int64_t integer;
  struct sigcast_bytes bytes;
} sigcast_value;

// One value, or for integers and addresses all from `first` to `last`.
typedef struct sigcast_span {
  struct sigcast_value first;
  struct sigcast_value last;
} sigcast_span;

// The hash that names a public key.
typedef struct sigcast_key_id {
  uint8_t bytes[32];
} sigcast_key_id;

// One choice for a `_new`. What is left out has its default, and the last of a name counts.
typedef struct sigcast_setting {
  uint32_t name;
  uint64_t value;
} sigcast_setting;

// Microseconds since 1970-01-01 UTC.
typedef uint64_t sigcast_time;

typedef struct sigcast_field {
  const char *name;
  struct sigcast_value value;
} sigcast_field;

// Fields in any order. Constants and optional fields may be left out.
typedef struct sigcast_command {
  const struct sigcast_field *fields;
  size_t field_count;
} sigcast_command;

// Act only on `SIGCAST_DELIVERED`. Negative outcomes are rejections; later versions may add more.
typedef int32_t sigcast_outcome;

// A command's place in the order of its key's commands: by `signed_at`, and then by `number`.
typedef struct sigcast_serial {
  sigcast_time signed_at;
  uint64_t number;
} sigcast_serial;

// All but `outcome` are zero unless that is `SIGCAST_DELIVERED`. With `SIGCAST_FORBIDDEN`,
// `command` has the one field that is beyond its limit, or none if the stream is. With `SIGCAST_UNSAFE_KEY`, `key` is set.
typedef struct sigcast_command_verdict {
  sigcast_outcome outcome;
  // In the schema's order, and valid until the next call on the verifier. A zero follows each text.
  struct sigcast_command command;
  struct sigcast_serial serial;
  struct sigcast_key_id key;
} sigcast_command_verdict;

typedef struct sigcast_arrival {
  struct sigcast_bytes datagram;
  // Any number. It comes back in the verdict.
  uint64_t tag;
  // A number for the source's address, as `sigcast_host` gives it. With `port` it keeps
  // one sender's junk from using up the signature checks of another. Both may be 0.
  uint64_t host;
  uint16_t port;
} sigcast_arrival;

// All but `tag` and `outcome` are zero unless the outcome is `SIGCAST_DELIVERED`.
typedef struct sigcast_verdict {
  uint64_t tag;
  sigcast_outcome outcome;
  // The payload's number in its stream.
  uint32_t sequence;
  // It lies in the caller's datagram or, if it waited or came in pieces, in the verifier.
  struct sigcast_bytes payload;
  sigcast_time signed_at;
  struct sigcast_key_id key;
} sigcast_verdict;

// The verifier's own array. It is valid until the next call on that verifier.
typedef struct sigcast_verdicts {
  const struct sigcast_verdict *items;
  size_t count;
} sigcast_verdicts;

typedef struct sigcast_header {
  // In UTF-8.
  struct sigcast_bytes name;
  struct sigcast_bytes value;
} sigcast_header;

// The parts of a message that its proof covers. Zero all that is not used.
typedef struct sigcast_message {
  // In UTF-8.
  struct sigcast_bytes topic;
  struct sigcast_bytes payload;
  // Whether there is no payload at all, as in Kafka's tombstone. That is not an empty payload.
  bool is_tombstone;
  // Whether there is a `key`, which may be empty.
  bool has_key;
  // Kafka's record key.
  struct sigcast_bytes key;
  // Only those to sign. Their order counts only among those of one name.
  const struct sigcast_header *headers;
  size_t header_count;
} sigcast_message;

// All but `outcome` are zero unless that is `SIGCAST_DELIVERED` or `SIGCAST_DUPLICATE`.
typedef struct sigcast_message_verdict {
  sigcast_outcome outcome;
  sigcast_time signed_at;
  // The same for every copy of a message, and different for all others.
  uint8_t id[32];
  struct sigcast_key_id key;
} sigcast_message_verdict;

typedef struct sigcast_request {
  // `SIGCAST_RECEIPT` or `SIGCAST_DOCUMENT`.
  uint32_t kind;
  uint8_t sha256[32];
  // The client draws it, so that no earlier receipt passes for a new one.
  uint8_t nonce[32];
} sigcast_request;

// `signed_at` and `number` are zero unless the outcome is `SIGCAST_DELIVERED`.
typedef struct sigcast_receipt_verdict {
  sigcast_outcome outcome;
  sigcast_time signed_at;
  // Zero if the server numbers nothing.
  uint64_t number;
} sigcast_receipt_verdict;

// Authentic, and for the first time. Zero is no outcome, so that cleared memory delivers nothing.
#define SIGCAST_DELIVERED 1

// An authentic copy of what has been delivered.
#define SIGCAST_DUPLICATE 2

// An authentic piece of a payload that is not whole yet.
#define SIGCAST_PIECE 3

// It waits for its manifest or its period's key. Another verdict with its tag will follow.
#define SIGCAST_WAITING 4

// Part of a manifest, an announcement or a seal.
#define SIGCAST_SHARD 5

// An authentic mark of a stream's start or end. It has no payload.
#define SIGCAST_MARK 6

// Altered or forged.
#define SIGCAST_BAD_SIGNATURE -1

#define SIGCAST_UNSIGNED -2

#define SIGCAST_UNKNOWN_KEY -3

#define SIGCAST_WRONG_STREAM -4

// Too old, dated ahead, or under a floor.
#define SIGCAST_STALE -5

#define SIGCAST_MALFORMED -6

// No manifest or announcement came for it.
#define SIGCAST_UNVERIFIABLE -7

// Not checked, because too many checks were failing.
#define SIGCAST_THROTTLED -8

#define SIGCAST_OUTSIDE_VALIDITY -9

// Authentic, but beyond its key's limits.
#define SIGCAST_FORBIDDEN -10

// These three are authentic receipts, but for another request.
#define SIGCAST_OTHER_KIND -11

#define SIGCAST_OTHER_DOCUMENT -12

#define SIGCAST_OTHER_NONCE -13

// An authentic command that is dated before one that has been delivered for the same target.
#define SIGCAST_SUPERSEDED -14

// A command whose key has signed two under one mask. None of that key's is delivered any more.
#define SIGCAST_UNSAFE_KEY -15

#define SIGCAST_OK 0

// A pointer is null.
#define SIGCAST_ERROR_NULL -1

// A buffer is too short. Its `len` says what it needs.
#define SIGCAST_ERROR_SHORT -2

// A setting or an argument is out of range.
#define SIGCAST_ERROR_INVALID -3

// The bytes are not the key that was asked for.
#define SIGCAST_ERROR_KEY -4

// The key's passphrase is missing or wrong.
#define SIGCAST_ERROR_PASSPHRASE -5

// A schema is wrong, or a command does not fit its schema.
#define SIGCAST_ERROR_SCHEMA -6

// Too many packets wait to be taken from the signer.
#define SIGCAST_ERROR_BACKLOG -7

// The key may not sign at this time.
#define SIGCAST_ERROR_EXPIRED -8

// The system gave no randomness, or a signature failed its own check.
#define SIGCAST_ERROR_SIGNING -9

// A fault in the library. The object that it struck refuses all further work.
#define SIGCAST_ERROR_INTERNAL -10

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a key of 2048 to 4096 `bits` for a schema in TOML. This takes seconds.
sigcast_status sigcast_command_secret_key_generate(const char *schema,
                                                   size_t bits,
                                                   struct sigcast_command_secret_key **key);

sigcast_status sigcast_command_secret_key_parse(struct sigcast_bytes file,
                                                struct sigcast_command_secret_key **key);

sigcast_status sigcast_command_secret_key_to_pem(const struct sigcast_command_secret_key *key,
                                                 struct sigcast_buffer *pem);

sigcast_status sigcast_command_secret_key_public(const struct sigcast_command_secret_key *key,
                                                 struct sigcast_command_public_key **public_key);

void sigcast_command_secret_key_free(struct sigcast_command_secret_key *key);

sigcast_status sigcast_command_public_key_parse(struct sigcast_bytes file,
                                                struct sigcast_command_public_key **key);

// Makes the same key with one more limit: `field` must lie in one of the spans. An optional field
// may then be left out only if a span is `SIGCAST_ABSENT`. Limits are not stored with a key.
sigcast_status sigcast_command_public_key_limited(const struct sigcast_command_public_key *key,
                                                  const char *field,
                                                  const struct sigcast_span *allowed,
                                                  size_t count,
                                                  struct sigcast_command_public_key **limited);

// Makes the same key with these fields as a command's target. A command then supersedes only those
// with the same values there. By default all commands have one target.
sigcast_status sigcast_command_public_key_with_target(const struct sigcast_command_public_key *key,
                                                      const char *const *fields,
                                                      size_t count,
                                                      struct sigcast_command_public_key **targeted);

sigcast_status sigcast_command_public_key_to_pem(const struct sigcast_command_public_key *key,
                                                 struct sigcast_buffer *pem);

sigcast_status sigcast_command_public_key_id(const struct sigcast_command_public_key *key,
                                             struct sigcast_key_id *id);

void sigcast_command_public_key_free(struct sigcast_command_public_key *key);

sigcast_status sigcast_command_signer_new(const struct sigcast_command_secret_key *key,
                                          const char *stream,
                                          const struct sigcast_setting *settings,
                                          size_t setting_count,
                                          struct sigcast_command_signer **signer);

// Makes one mask if one is needed, and says whether it `made` one. Signing goes on meanwhile, so
// give this a thread of its own. Masks last for 17 minutes: call it also while nothing is signed.
// Call it at least once a second, and a jump of the clock, as in a restored snapshot, empties the pool.
sigcast_status sigcast_command_signer_refill(const struct sigcast_command_signer *signer,
                                             sigcast_time now,
                                             bool *made);

// Writes each command's datagram to its buffer. `written` may be null; after a failure it says how
// many were written before. If `now` is up to ten seconds before the last command's date, that
// date is used again, so that commands keep their order.
sigcast_status sigcast_command_signer_sign(const struct sigcast_command_signer *signer,
                                           const struct sigcast_command *commands,
                                           size_t count,
                                           sigcast_time now,
                                           struct sigcast_buffer *datagrams,
                                           size_t *written);

void sigcast_command_signer_free(struct sigcast_command_signer *signer);

// Trusts any of `keys`, each within its limits.
sigcast_status sigcast_command_verifier_new(struct sigcast_command_public_key *const *keys,
                                            size_t key_count,
                                            const char *stream,
                                            const struct sigcast_setting *settings,
                                            size_t setting_count,
                                            struct sigcast_command_verifier **verifier);

sigcast_status sigcast_command_verifier_new_trusting(const struct sigcast_trust_list *list,
                                                     const char *stream,
                                                     const struct sigcast_setting *settings,
                                                     size_t setting_count,
                                                     struct sigcast_command_verifier **verifier);

sigcast_status sigcast_command_verifier_set_trust(const struct sigcast_command_verifier *verifier,
                                                  const struct sigcast_trust_list *list);

// Writes one verdict for each datagram.
sigcast_status sigcast_command_verifier_verify(const struct sigcast_command_verifier *verifier,
                                               const struct sigcast_bytes *datagrams,
                                               size_t count,
                                               sigcast_time now,
                                               struct sigcast_command_verdict *verdicts);

// Trusts these from now on, which may be none. What has been delivered is not delivered again.
sigcast_status sigcast_command_verifier_set_keys(const struct sigcast_command_verifier *verifier,
                                                 struct sigcast_command_public_key *const *keys,
                                                 size_t key_count);

// Refuses all of `key`'s commands up to `floor`. To obey none twice across a restart, store each
// key's highest serial before acting, and give that here.
sigcast_status sigcast_command_verifier_raise_floor(const struct sigcast_command_verifier *verifier,
                                                    const struct sigcast_command_public_key *key,
                                                    struct sigcast_serial floor);

// Refuses all of `key`'s commands for good. Store the id of each key that a verdict calls
// `SIGCAST_UNSAFE_KEY`, and give that key here after a restart.
sigcast_status sigcast_command_verifier_distrust(const struct sigcast_command_verifier *verifier,
                                                 const struct sigcast_command_public_key *key);

void sigcast_command_verifier_free(struct sigcast_command_verifier *verifier);

// `stream` is signed into every packet. "" is the unnamed stream.
sigcast_status sigcast_signer_new(const struct sigcast_secret_key *key,
                                  const char *stream,
                                  const struct sigcast_setting *settings,
                                  size_t setting_count,
                                  struct sigcast_signer **signer);

// Copies payloads of up to 1 MiB each. One that is too long for a packet travels in pieces.
// `pushed` may be null; after a failure it says how many were taken before.
sigcast_status sigcast_signer_push(const struct sigcast_signer *signer,
                                   const struct sigcast_bytes *payloads,
                                   size_t count,
                                   sigcast_time now,
                                   size_t *pushed);

// Signs the blocks that are full or due, and writes up to `count` packets, in order. It sets
// `taken` also after a failure. A packet whose buffer is short stays for the next call, and so do
// the blocks after `SIGCAST_ERROR_EXPIRED`. With `SIGCAST_ERROR_SIGNING` one block is lost.
sigcast_status sigcast_signer_take(const struct sigcast_signer *signer,
                                   struct sigcast_buffer *packets,
                                   size_t count,
                                   sigcast_time now,
                                   size_t *taken);

// Microseconds until there is something to take without another push, or `SIGCAST_NO_LIMIT`.
sigcast_status sigcast_signer_timeout(const struct sigcast_signer *signer,
                                      sigcast_time now,
                                      uint64_t *timeout);

// Closes the open block. It and all parity that was to leave later can be taken at once.
sigcast_status sigcast_signer_flush(const struct sigcast_signer *signer, sigcast_time now);

// Like a flush, but marks the flow's end: in the open block, or else with a packet of its own. A
// forward-secure key's last seal follows. `marked`, which may be null, says whether a block was open.
sigcast_status sigcast_signer_finish(const struct sigcast_signer *signer,
                                     sigcast_time now,
                                     bool *marked);

void sigcast_signer_free(struct sigcast_signer *signer);

// Trusts any of `keys`, for the stream of this name. "" is the unnamed stream.
sigcast_status sigcast_verifier_new(struct sigcast_public_key *const *keys,
                                    size_t key_count,
                                    const char *stream,
                                    const struct sigcast_setting *settings,
                                    size_t setting_count,
                                    struct sigcast_verifier **verifier);

sigcast_status sigcast_verifier_new_trusting(const struct sigcast_trust_list *list,
                                             const char *stream,
                                             const struct sigcast_setting *settings,
                                             size_t setting_count,
                                             struct sigcast_verifier **verifier);

sigcast_status sigcast_verifier_set_trust(const struct sigcast_verifier *verifier,
                                          const struct sigcast_trust_list *list);

// Gives one verdict for each arrival, in order, and among them those of datagrams that waited.
// Batches of 16 or more are the fastest. With none, it gives up what has waited too long.
sigcast_status sigcast_verifier_verify(const struct sigcast_verifier *verifier,
                                       const struct sigcast_arrival *arrivals,
                                       size_t count,
                                       sigcast_time now,
                                       struct sigcast_verdicts *verdicts);

// The same for a detached flow's second stream, whose manifests release the payloads that wait.
sigcast_status sigcast_verifier_manifests(const struct sigcast_verifier *verifier,
                                          const struct sigcast_arrival *arrivals,
                                          size_t count,
                                          sigcast_time now,
                                          struct sigcast_verdicts *verdicts);

// Gives up all that still waits.
sigcast_status sigcast_verifier_finish(const struct sigcast_verifier *verifier,
                                       struct sigcast_verdicts *verdicts);

// Trusts these from now on, and no others. Those that stay keep their replay state.
sigcast_status sigcast_verifier_set_keys(const struct sigcast_verifier *verifier,
                                         struct sigcast_public_key *const *keys,
                                         size_t key_count);

// Refuses all that `key` signed up to `floor`. To refuse replays after a restart, store a time
// no earlier than a verdict's `signed_at` before acting on it, and give that here.
sigcast_status sigcast_verifier_raise_floor(const struct sigcast_verifier *verifier,
                                            const struct sigcast_public_key *key,
                                            sigcast_time floor);

// How many payloads are missing between those that came, or were listed and never came.
sigcast_status sigcast_verifier_lost(const struct sigcast_verifier *verifier, uint64_t *lost);

// Whether all that has come is a whole recording: nothing is missing or out of place, and the end is
// marked. It needs `SIGCAST_RECORDED`. Call `sigcast_verifier_finish` first.
sigcast_status sigcast_verifier_is_whole(const struct sigcast_verifier *verifier,
                                         bool *is_whole);

// The number of the host that an address of 4 or 16 bytes belongs to. An IPv6 host is a whole /64.
sigcast_status sigcast_host(struct sigcast_bytes address, uint64_t *host);

void sigcast_verifier_free(struct sigcast_verifier *verifier);

// `scheme` is "ed25519", "p256", "rsa", "ml-dsa-44", "ml-dsa-65", "ml-dsa-87" or "effs".
sigcast_status sigcast_secret_key_generate(const char *scheme, struct sigcast_secret_key **key);

// Reads the content of a key file: PKCS#8, PKCS#1, SEC 1 or OpenSSH. `passphrase` may be null.
sigcast_status sigcast_secret_key_parse(struct sigcast_bytes file,
                                        const char *passphrase,
                                        struct sigcast_secret_key **key);

// Writes unencrypted PKCS#8, with no zero at its end. The caller wipes it.
sigcast_status sigcast_secret_key_to_pem(const struct sigcast_secret_key *key,
                                         struct sigcast_buffer *pem);

sigcast_status sigcast_secret_key_public(const struct sigcast_secret_key *key,
                                         struct sigcast_public_key **public_key);

void sigcast_secret_key_free(struct sigcast_secret_key *key);

// Reads the content of a key file: SPKI, PKCS#1, an X.509 certificate or OpenSSH.
sigcast_status sigcast_public_key_parse(struct sigcast_bytes file, struct sigcast_public_key **key);

sigcast_status sigcast_public_key_to_pem(const struct sigcast_public_key *key,
                                         struct sigcast_buffer *pem);

sigcast_status sigcast_public_key_id(const struct sigcast_public_key *key,
                                     struct sigcast_key_id *id);

void sigcast_public_key_free(struct sigcast_public_key *key);

sigcast_status sigcast_forward_key_parse(struct sigcast_bytes file,
                                         struct sigcast_forward_key **key);

// A key for a signer. It follows `key` from period to period, and signs nothing once that is freed.
sigcast_status sigcast_forward_key_signing(const struct sigcast_forward_key *key,
                                           struct sigcast_secret_key **signing);

// Gives up, for good, the periods that ended by `now`. Call it in every period, also when idle.
// If it `changed` the key, replace the stored one at once: a copy can sign for all that it holds.
// After a failure, store nothing. A `now` more than `max_jump` microseconds past the key's period
// is `SIGCAST_ERROR_INVALID`, so that a wrong clock destroys no key. The program allows seven days.
// Where `now` is the host's clock, the key and its signers ignore a step of that clock until it
// has lasted three minutes.
sigcast_status sigcast_forward_key_advance(const struct sigcast_forward_key *key,
                                           sigcast_time now,
                                           uint64_t max_jump,
                                           bool *changed);

sigcast_status sigcast_forward_key_to_pem(const struct sigcast_forward_key *key,
                                          struct sigcast_buffer *pem);

void sigcast_forward_key_free(struct sigcast_forward_key *key);

sigcast_status sigcast_message_signer_new(const struct sigcast_secret_key *key,
                                          struct sigcast_message_signer **signer);

// Writes one proof for each message. With Ed25519 a proof has at most 358 bytes in a batch of 256, and
// 614 in any. If one buffer is short, none is written, and each has the `len` that it needs.
sigcast_status sigcast_message_signer_sign(const struct sigcast_message_signer *signer,
                                           const struct sigcast_message *messages,
                                           size_t count,
                                           sigcast_time now,
                                           struct sigcast_buffer *proofs);

void sigcast_message_signer_free(struct sigcast_message_signer *signer);

// Trusts any of `keys`, for any topic. By default a message of any age is delivered, as often as it comes.
sigcast_status sigcast_message_verifier_new(struct sigcast_public_key *const *keys,
                                            size_t key_count,
                                            const struct sigcast_setting *settings,
                                            size_t setting_count,
                                            struct sigcast_message_verifier **verifier);

sigcast_status sigcast_message_verifier_new_trusting(const struct sigcast_trust_list *list,
                                                     const struct sigcast_setting *settings,
                                                     size_t setting_count,
                                                     struct sigcast_message_verifier **verifier);

sigcast_status sigcast_message_verifier_set_trust(const struct sigcast_message_verifier *verifier,
                                                  const struct sigcast_trust_list *list);

// Writes one verdict for each message. A proof is its bytes or their base64, and a missing one is empty.
sigcast_status sigcast_message_verifier_verify(const struct sigcast_message_verifier *verifier,
                                               const struct sigcast_message *messages,
                                               const struct sigcast_bytes *proofs,
                                               size_t count,
                                               sigcast_time now,
                                               struct sigcast_message_verdict *verdicts);

void sigcast_message_verifier_free(struct sigcast_message_verifier *verifier);

// The outcome as reports spell it, such as "bad_signature".
const char *sigcast_outcome_name(sigcast_outcome outcome);

// Hashes a document, and draws a nonce.
sigcast_status sigcast_request_init(uint32_t kind,
                                    struct sigcast_bytes document,
                                    struct sigcast_request *request);

// Gives `request` the nonce that a receipt claims, for someone who was not the client.
sigcast_status sigcast_request_take_nonce(struct sigcast_request *request,
                                          struct sigcast_bytes receipt);

sigcast_status sigcast_issuer_new(const struct sigcast_secret_key *key,
                                  struct sigcast_issuer **issuer);

// Reads the content of a replica's key file, from `sigcast receipt delegate`.
sigcast_status sigcast_issuer_parse(struct sigcast_bytes file, struct sigcast_issuer **issuer);

// Signs up to 65,536 requests at once, and writes each receipt as a line of ASCII without its end.
// They are numbered from `first_number`, unless that is 0; the caller uses no number twice.
// If one buffer is short, none is written, and each has the `len` that it needs.
sigcast_status sigcast_issuer_sign(const struct sigcast_issuer *issuer,
                                   const struct sigcast_request *requests,
                                   size_t count,
                                   uint64_t first_number,
                                   sigcast_time now,
                                   struct sigcast_buffer *receipts);

void sigcast_issuer_free(struct sigcast_issuer *issuer);

// Writes for each receipt whether `key`, or a replica of it, answered that very request.
sigcast_status sigcast_receipts_verify(const struct sigcast_public_key *key,
                                       const struct sigcast_bytes *receipts,
                                       const struct sigcast_request *requests,
                                       size_t count,
                                       struct sigcast_receipt_verdict *verdicts);

// The same under a trust list, which can revoke a replica.
sigcast_status sigcast_receipts_verify_trusting(const struct sigcast_trust_list *list,
                                                const struct sigcast_bytes *receipts,
                                                const struct sigcast_request *requests,
                                                size_t count,
                                                struct sigcast_receipt_verdict *verdicts);

// Why this thread's last failed call failed. The text is valid until its next failure.
const char *sigcast_error(void);

// The library's version, such as "0.1.0".
const char *sigcast_version(void);

// Reads the content of a file from `sigcast trust sign`. It is `SIGCAST_ERROR_KEY` unless `root` has signed it.
sigcast_status sigcast_trust_list_parse(struct sigcast_bytes file,
                                        const struct sigcast_public_key *root,
                                        struct sigcast_trust_list **list);

// Store it, and after a restart refuse a list with a lower one. It is 0 for null.
uint64_t sigcast_trust_list_serial(const struct sigcast_trust_list *list);

// The list's last instant. It is 0 for null.
sigcast_time sigcast_trust_list_ends(const struct sigcast_trust_list *list);

void sigcast_trust_list_free(struct sigcast_trust_list *list);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SIGCAST_H */
