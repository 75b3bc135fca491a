/* Prints each authentic payload of a flow. key.h is from `sigcast inspect --c-array key NAME.pub`. */
#include "board.h"
#include "key.h"
#include "sigcast_device.h"

#ifndef START
#define START sigcast_device_start_ed25519
#endif

static sigcast_device_flow flow;
static uint8_t datagram[1500], state[SIGCAST_DEVICE_STATE_LEN];

int main(void) {
  sigcast_device_settings settings = {
      .key = key, .key_len = sizeof key, .stream = "meters", .max_age_ms = 5000};
  if (board_load(state, sizeof state)) settings.state = state;
  if (START(&flow, &settings) != SIGCAST_DEVICE_OK) return 2;

  size_t len;
  uint64_t now;
  while (board_receive(datagram, sizeof datagram, &len, &now)) {
    sigcast_device_packet packet;
    board_lap();
    sigcast_device_status status = sigcast_device_verify_packet(&flow, datagram, len, now, &packet);
    board_print_number("\ninstructions ", board_lap());
    board_print_number(" status ", status);
    if (status != SIGCAST_DEVICE_OK) continue;

    /* The state is stored first, so that no restart lets the packet in again. */
    sigcast_device_flow_state(&flow, state);
    if (!board_store(state, sizeof state)) return 2;
    board_print(" ", 1);
    board_print(packet.payload, packet.payload_len);
  }
  return 0;
}
