/* Verifies sigcast's inline flows and commands on a microcontroller. docs/reference/device.md is
 * the manual. No call needs a heap, a clock or an operating system, and the library has no variable
 * of its own. One verifier must not be in two calls at once. */
#ifndef SIGCAST_DEVICE_H
#define SIGCAST_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Act on a datagram only if its status is SIGCAST_DEVICE_OK. No status is 0, so that neither a
 * cleared variable nor a skipped call reads as a pass. */
typedef int32_t sigcast_device_status;
enum {
  SIGCAST_DEVICE_OK = 1,
  /* It is authentic, fresh and new, but only a piece of a payload, or a mark without one. */
  SIGCAST_DEVICE_PIECE = 2,
  SIGCAST_DEVICE_MARK = 3,
  /* It is authentic, but it has been accepted before, or a later command has. */
  SIGCAST_DEVICE_DUPLICATE = 4,
  SIGCAST_DEVICE_SUPERSEDED = 5,
  /* It is dated too far from now, or is a packet that is older than all that is remembered. */
  SIGCAST_DEVICE_STALE = 6,
  SIGCAST_DEVICE_UNSIGNED = 7,
  SIGCAST_DEVICE_MALFORMED = 8,
  SIGCAST_DEVICE_UNKNOWN_KEY = 9,
  SIGCAST_DEVICE_WRONG_STREAM = 10,
  SIGCAST_DEVICE_BAD_SIGNATURE = 11,
  /* Two commands had one mask, so others can be forged. The key is refused for good. */
  SIGCAST_DEVICE_UNSAFE_KEY = 12,
  /* The key is damaged, or of another scheme. */
  SIGCAST_DEVICE_BAD_KEY = 13,
  /* The stored state is damaged, or is that of another key or stream. */
  SIGCAST_DEVICE_BAD_STATE = 14,
  /* A pointer is null, the verifier has not been started, or a name or a setting is wrong. */
  SIGCAST_DEVICE_MISUSE = 15
};

#define SIGCAST_DEVICE_STATE_LEN 32
/* Give this as the time if the device has no clock. */
#define SIGCAST_DEVICE_NO_CLOCK UINT64_MAX

typedef struct {
  /* What `sigcast inspect --c-array` prints. It must stay in place while the verifier is used. */
  const unsigned char *key;
  size_t key_len;
  /* The stream's name, in UTF-8. NULL is the stream without a name. */
  const char *stream;
  /* The state that was last stored, or NULL at the very first start. */
  const uint8_t *state;
  /* How far a datagram's date may be from now, in milliseconds. It must not be 0. Without a clock, it
   * is how far a packet may lag behind the newest one. */
  uint32_t max_age_ms;
} sigcast_device_settings;

/* The memory of one verifier, for one key and one stream. */
typedef struct { uint64_t opaque[192]; } sigcast_device_flow;
typedef struct { uint64_t opaque[592]; } sigcast_device_commands;

typedef struct {
  /* This points into the datagram. */
  const uint8_t *payload;
  size_t payload_len;
  /* In microseconds since 1970 UTC, by the signer's clock. */
  uint64_t signed_at;
  uint32_t sequence;
  /* The pieces of one payload share its sequence and its id. A whole payload is piece 0 of 1. */
  uint16_t piece_index, piece_count;
  uint8_t payload_id[8];
} sigcast_device_packet;

typedef struct {
  /* This points into the datagram, and is read by sigcast_device_field. */
  const uint8_t *body;
  size_t body_len;
  uint64_t signed_at;
} sigcast_device_command;

enum {
  SIGCAST_DEVICE_ABSENT = 1,
  SIGCAST_DEVICE_BOOLEAN = 2,
  SIGCAST_DEVICE_INTEGER = 3,
  SIGCAST_DEVICE_TEXT = 4,
  SIGCAST_DEVICE_BYTES = 5,
  SIGCAST_DEVICE_ADDRESS = 6
};

typedef struct {
  /* A boolean is 0 or 1. */
  int64_t integer;
  /* Text is UTF-8, and does not end in a zero. These bytes lie in the datagram or in the key. */
  const uint8_t *bytes;
  /* The length of the text or the bytes. An address has 4 or 16. */
  size_t len;
  uint8_t address[16];
  int32_t kind;
} sigcast_device_value;

/* Only the schemes that a program starts are linked into it. After a failure the verifier refuses all. */
sigcast_device_status sigcast_device_start_ed25519(sigcast_device_flow *flow,
                                                   const sigcast_device_settings *settings);
sigcast_device_status sigcast_device_start_effs(sigcast_device_flow *flow,
                                                const sigcast_device_settings *settings);
sigcast_device_status sigcast_device_start_commands(sigcast_device_commands *commands,
                                                    const sigcast_device_settings *settings);

/* `now` is in microseconds since 1970 UTC. The result is cleared unless the datagram is accepted. */
sigcast_device_status sigcast_device_verify_packet(sigcast_device_flow *flow,
                                                   const uint8_t *datagram, size_t len,
                                                   uint64_t now, sigcast_device_packet *packet);
sigcast_device_status sigcast_device_verify_command(sigcast_device_commands *commands,
                                                    const uint8_t *datagram, size_t len,
                                                    uint64_t now, sigcast_device_command *command);

/* Reads one field of a command that this verifier has accepted. */
sigcast_device_status sigcast_device_field(const sigcast_device_commands *commands,
                                           const sigcast_device_command *command, const char *name,
                                           sigcast_device_value *value);

/* Writes the state. A verifier that is started with it accepts nothing that has been accepted so far. */
sigcast_device_status sigcast_device_flow_state(const sigcast_device_flow *flow,
                                                uint8_t state[SIGCAST_DEVICE_STATE_LEN]);
sigcast_device_status sigcast_device_commands_state(const sigcast_device_commands *commands,
                                                    uint8_t state[SIGCAST_DEVICE_STATE_LEN]);

#ifdef __cplusplus
}
#endif

#endif
