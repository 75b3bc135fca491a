/* Starts the processor, and reaches the host by Arm's semihosting. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSORS REGISTER(0xE000ED88)
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_RELOAD REGISTER(0xE000E014)
#define TICK_COUNT REGISTER(0xE000E018)
#define TICK_MASK 0xFFFFFF
/* The timer runs at 25 MHz, and under `-icount shift=0` an instruction takes a nanosecond. */
#define INSTRUCTIONS_A_TICK 40
#define UNTOUCHED 0x5CA55CA5

enum { OPEN = 1, CLOSE = 2, WRITE = 5, READ = 6, EXIT = 0x20 };
enum { TO_READ = 1, TO_WRITE = 5 };

extern uint32_t data_image[], data_start[], data_end[], zeros_end[], stack_limit[], stack_top[];
int main(void);

static int network, console;

static int host(int call, uintptr_t first, uintptr_t second, uintptr_t third) {
  uintptr_t arguments[] = {first, second, third};
  register int result __asm__("r0") = call;
  register uintptr_t *block __asm__("r1") = arguments;
  __asm__ volatile("bkpt 0xAB" : "+r"(result) : "r"(block) : "memory");
  return result;
}

static size_t length(const char *text) {
  size_t len = 0;
  while (text[len]) len++;
  return len;
}

static int open_file(const char *name, int mode) {
  return host(OPEN, (uintptr_t)name, mode, length(name));
}

static bool move_all(int call, int file, const void *bytes, size_t len) {
  return host(call, file, (uintptr_t)bytes, len) == 0;
}

/* In the file `network`, each datagram follows its time and its length, in 8 little-endian bytes each. */
bool board_receive(uint8_t *datagram, size_t room, size_t *len, uint64_t *now) {
  uint64_t head[2];
  for (;;) {
    if (!move_all(READ, network, head, sizeof head)) return false;
    if (head[1] <= room) break;
    /* A datagram that is too long is dropped. */
    while (head[1]-- && move_all(READ, network, datagram, 1)) continue;
  }
  *now = head[0];
  *len = head[1];
  return move_all(READ, network, datagram, *len);
}

/* A state that was cut short is given too, for the library to refuse. */
bool board_load(uint8_t *state, size_t len) {
  int file = open_file("flash", TO_READ);
  if (file < 0) return false;
  move_all(READ, file, state, len);
  host(CLOSE, file, 0, 0);
  return true;
}

bool board_store(const uint8_t *state, size_t len) {
  int file = open_file("flash", TO_WRITE);
  return file >= 0 && move_all(WRITE, file, state, len) && host(CLOSE, file, 0, 0) == 0;
}

void board_print(const void *bytes, size_t len) { move_all(WRITE, console, bytes, len); }

void board_print_number(const char *label, uint32_t number) {
  char digits[10];
  size_t start = sizeof digits;
  do digits[--start] = '0' + number % 10;
  while (number /= 10);
  board_print(label, length(label));
  board_print(digits + start, sizeof digits - start);
}

uint32_t board_lap(void) {
  static uint32_t last;
  uint32_t count = TICK_COUNT, ticks = (last - count) & TICK_MASK;
  last = count;
  return ticks * INSTRUCTIONS_A_TICK;
}

static void stop(int status) { host(EXIT, 0x20026, status, 0); }

static void fault(void) { stop(99); }

void reset(void) {
  volatile uint32_t *word, *image = data_image, *stack;
  COPROCESSORS |= 0xF << 20;
  for (word = data_start; word < zeros_end; word++) *word = word < data_end ? *image++ : 0;
  __asm__ volatile("mov %0, sp" : "=r"(stack));
  for (word = stack_limit; word < stack; word++) *word = UNTOUCHED;
  TICK_RELOAD = TICK_MASK;
  TICK_CONTROL = 5;
  network = open_file("network", TO_READ);
  console = open_file("console", TO_WRITE);

  int status = main();
  for (word = stack_limit; *word == UNTOUCHED;) word++;
  board_print_number("\nstack ", (uintptr_t)stack_top - (uintptr_t)word);
  stop(status);
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t *stack;
  void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
