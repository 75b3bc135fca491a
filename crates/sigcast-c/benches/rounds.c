// The rounds of scripts/bench_bindings.py, through the C library.

#include <sigcast.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PAYLOADS = 1024, BLOCK = 256, BATCH = 64 };

static uint8_t payloads[PAYLOADS][1024], memory[PAYLOADS][1472];
static sigcast_buffer buffers[PAYLOADS];

static void check(sigcast_status status) {
  if (status != SIGCAST_OK) {
    fprintf(stderr, "%s\n", sigcast_error());
    exit(2);
  }
}

static double seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static sigcast_time now(void) { return (sigcast_time)time(NULL) * 1000000; }

static sigcast_bytes text(const char *string) {
  return (sigcast_bytes){(const uint8_t *)string, strlen(string)};
}

static sigcast_bytes written(size_t at) { return (sigcast_bytes){memory[at], buffers[at].len}; }

static sigcast_bytes read_file(const char *path) {
  static uint8_t content[8 << 20];
  FILE *file = fopen(path, "rb");
  if (!file) exit(2);
  sigcast_bytes bytes = {content, fread(content, 1, sizeof content, file)};
  fclose(file);
  return bytes;
}

static void report(double started, double all_signed, size_t delivered, size_t count) {
  double ended = seconds();
  if (delivered != count) exit(1);
  printf("%g %g\n", (all_signed - started) / (double)count, (ended - all_signed) / (double)count);
  fflush(stdout);
}

static void flow_round(sigcast_signer *signer, sigcast_verifier *verifier) {
  double started = seconds();
  sigcast_time time = now();
  size_t taken, delivered = 0;
  for (size_t first = 0; first < PAYLOADS; first += BLOCK) {
    sigcast_bytes block[BLOCK];
    for (size_t i = 0; i < BLOCK; i++) block[i] = (sigcast_bytes){payloads[first + i], 1024};
    check(sigcast_signer_push(signer, block, BLOCK, time, NULL));
    check(sigcast_signer_take(signer, buffers + first, BLOCK, time, &taken));
  }
  double all_signed = seconds();
  for (size_t first = 0; first < PAYLOADS; first += BATCH) {
    sigcast_arrival batch[BATCH];
    sigcast_verdicts verdicts;
    for (size_t i = 0; i < BATCH; i++) batch[i] = (sigcast_arrival){written(first + i), i, 0, 0};
    check(sigcast_verifier_verify(verifier, batch, BATCH, time, &verdicts));
    for (size_t i = 0; i < verdicts.count; i++) {
      delivered += verdicts.items[i].outcome == SIGCAST_DELIVERED;
    }
  }
  report(started, all_signed, delivered, PAYLOADS);
}

static void command_round(sigcast_command_signer *signer, sigcast_command_verifier *verifier) {
  sigcast_time time = now();
  for (bool made = true; made;) check(sigcast_command_signer_refill(signer, time, &made));
  double started = seconds();
  sigcast_field fields[BATCH][3];
  sigcast_command commands[BATCH];
  for (int i = 0; i < BATCH; i++) {
    fields[i][0] = (sigcast_field){"destination", {SIGCAST_TEXT, 0, text("10.1.2.3")}};
    fields[i][1] = (sigcast_field){"command", {SIGCAST_TEXT, 0, text("open_breaker")}};
    fields[i][2] = (sigcast_field){"parameter", {.kind = SIGCAST_INTEGER, .integer = i}};
    commands[i] = (sigcast_command){fields[i], 3};
  }
  check(sigcast_command_signer_sign(signer, commands, BATCH, time, buffers, NULL));
  double all_signed = seconds();
  sigcast_bytes datagrams[BATCH];
  sigcast_command_verdict verdicts[BATCH];
  size_t delivered = 0;
  for (size_t i = 0; i < BATCH; i++) datagrams[i] = written(i);
  check(sigcast_command_verifier_verify(verifier, datagrams, BATCH, time, verdicts));
  for (size_t i = 0; i < BATCH; i++) delivered += verdicts[i].outcome == SIGCAST_DELIVERED;
  report(started, all_signed, delivered, BATCH);
}

static void receipt_round(const sigcast_issuer *issuer, const sigcast_public_key *key) {
  sigcast_request requests[BATCH];
  for (size_t i = 0; i < BATCH; i++) requests[i] = (sigcast_request){SIGCAST_RECEIPT, {1}, {2}};
  double started = seconds();
  check(sigcast_issuer_sign(issuer, requests, BATCH, 0, now(), buffers));
  double all_signed = seconds();
  sigcast_bytes lines[BATCH];
  sigcast_receipt_verdict verdicts[BATCH];
  size_t delivered = 0;
  for (size_t i = 0; i < BATCH; i++) lines[i] = written(i);
  check(sigcast_receipts_verify(key, lines, requests, BATCH, verdicts));
  for (size_t i = 0; i < BATCH; i++) delivered += verdicts[i].outcome == SIGCAST_DELIVERED;
  report(started, all_signed, delivered, BATCH);
}

int main(void) {
  memset(payloads, 7, sizeof payloads);
  for (size_t i = 0; i < PAYLOADS; i++) buffers[i] = (sigcast_buffer){memory[i], 1472, 0};

  sigcast_secret_key *key;
  sigcast_public_key *public_key;
  sigcast_signer *signer;
  sigcast_verifier *verifier;
  sigcast_issuer *issuer;
  check(sigcast_secret_key_parse(read_file("k.key"), NULL, &key));
  check(sigcast_secret_key_public(key, &public_key));
  check(sigcast_signer_new(key, "", NULL, 0, &signer));
  check(sigcast_verifier_new(&public_key, 1, "", NULL, 0, &verifier));
  check(sigcast_issuer_new(key, &issuer));

  sigcast_command_secret_key *command_key;
  sigcast_command_public_key *command_public;
  sigcast_command_signer *command_signer;
  sigcast_command_verifier *command_verifier;
  sigcast_setting masks = {SIGCAST_MASKS, BATCH}, recorded = {SIGCAST_RECORDED, 1};
  check(sigcast_command_secret_key_parse(read_file("c.key"), &command_key));
  check(sigcast_command_secret_key_public(command_key, &command_public));
  check(sigcast_command_signer_new(command_key, "", &masks, 1, &command_signer));
  check(sigcast_command_verifier_new(&command_public, 1, "", &recorded, 1, &command_verifier));

  for (char line[16]; fgets(line, sizeof line, stdin);) {
    if (!strcmp(line, "flow\n")) {
      flow_round(signer, verifier);
    } else if (!strcmp(line, "command\n")) {
      command_round(command_signer, command_verifier);
    } else {
      receipt_round(issuer, public_key);
    }
  }
  return 0;
}
