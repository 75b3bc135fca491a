/* What the examples need of a board. board.c supplies it for the Cortex-M4 that QEMU emulates as
 * mps2-an386, where the host's files stand in for the network and for flash. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Gets the next datagram, and its time of arrival in microseconds since 1970. */
bool board_receive(uint8_t *datagram, size_t room, size_t *len, uint64_t *now);

/* Loading returns false if nothing has ever been stored. Real flash needs two places, written in turn. */
bool board_load(uint8_t *state, size_t len);
bool board_store(const uint8_t *state, size_t len);

void board_print(const void *bytes, size_t len);
void board_print_number(const char *label, uint32_t number);

/* The instructions since the last call, to within 40. */
uint32_t board_lap(void);
