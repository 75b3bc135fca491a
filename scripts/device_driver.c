/* Makes the calls that scripts/device.py asks for, with any key, and prints each status and result.
 * A datagram's first byte names the call, and its time is the call's number. */
#include "board.h"
#include "sigcast_device.h"

static sigcast_device_flow flow;
static sigcast_device_commands commands;
static sigcast_device_settings settings;
static sigcast_device_command command;
static uint8_t call[1 << 21], key[1 << 16], stream[256], state[SIGCAST_DEVICE_STATE_LEN], last[1500];

static void *keep(uint8_t *place, const uint8_t *bytes, size_t len) {
  return __builtin_memcpy(place, bytes, len);
}

static void reply(sigcast_device_status status, const void *result, uint32_t len) {
  uint32_t head[] = {status, len};
  board_print(head, sizeof head);
  board_print(result, len);
}

static void reply_with_field(const char *name) {
  sigcast_device_value value;
  sigcast_device_status status = sigcast_device_field(&commands, &command, name, &value);
  if (value.kind == SIGCAST_DEVICE_BOOLEAN || value.kind == SIGCAST_DEVICE_INTEGER)
    reply(status, &value.integer, sizeof value.integer);
  else
    reply(status, value.kind == SIGCAST_DEVICE_ADDRESS ? value.address : value.bytes, value.len);
}

int main(void) {
  size_t len;
  uint64_t number;
  while (board_receive(call, sizeof call - 1, &len, &number)) {
    const uint8_t *bytes = call + 1;
    sigcast_device_packet packet;
    sigcast_device_status status;
    call[len--] = 0;
    settings.max_age_ms = number;
    switch (call[0]) {
      case 'k': settings.key = keep(key, bytes, settings.key_len = len); break;
      case 'n': settings.stream = keep(stream, bytes, len + 1); break;
      case 's': settings.state = len ? keep(state, bytes, len) : NULL; break;
      case '1': reply(sigcast_device_start_ed25519(&flow, &settings), NULL, 0); break;
      case '2': reply(sigcast_device_start_effs(&flow, &settings), NULL, 0); break;
      case '3': reply(sigcast_device_start_commands(&commands, &settings), NULL, 0); break;
      case 'P': reply(sigcast_device_flow_state(&flow, state), state, sizeof state); break;
      case 'C': reply(sigcast_device_commands_state(&commands, state), state, sizeof state); break;
      case 'f': reply_with_field((const char *)bytes); break;
      case 'p':
        status = sigcast_device_verify_packet(&flow, bytes, len, number, &packet);
        reply(status, packet.payload, packet.payload_len);
        break;
      case 'c':
        if (len <= sizeof last) bytes = keep(last, bytes, len);
        reply(sigcast_device_verify_command(&commands, bytes, len, number, &command), NULL, 0);
        break;
      default: return 2;
    }
  }
  return 0;
}
