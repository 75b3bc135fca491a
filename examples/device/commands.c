/* Prints the action of each authentic command. key.h is from `sigcast inspect --c-array key NAME.pub`. */
#include "board.h"
#include "key.h"
#include "sigcast_device.h"

static sigcast_device_commands commands;
static uint8_t datagram[1500], state[SIGCAST_DEVICE_STATE_LEN];

int main(void) {
  sigcast_device_settings settings = {
      .key = key, .key_len = sizeof key, .stream = "east", .max_age_ms = 1000};
  if (board_load(state, sizeof state)) settings.state = state;
  if (sigcast_device_start_commands(&commands, &settings) != SIGCAST_DEVICE_OK) return 2;

  size_t len;
  uint64_t now;
  while (board_receive(datagram, sizeof datagram, &len, &now)) {
    sigcast_device_command command;
    board_lap();
    sigcast_device_status status =
        sigcast_device_verify_command(&commands, datagram, len, now, &command);
    board_print_number("\ninstructions ", board_lap());
    board_print_number(" status ", status);
    if (status != SIGCAST_DEVICE_OK && status != SIGCAST_DEVICE_UNSAFE_KEY) continue;

    /* The state is stored first, so that no restart lets the command in again, or an unsafe key. */
    sigcast_device_commands_state(&commands, state);
    if (!board_store(state, sizeof state) || status != SIGCAST_DEVICE_OK) return 2;
    sigcast_device_value action;
    if (sigcast_device_field(&commands, &command, "action", &action) != SIGCAST_DEVICE_OK) return 2;
    board_print(" ", 1);
    board_print(action.bytes, action.len);
  }
  return 0;
}
