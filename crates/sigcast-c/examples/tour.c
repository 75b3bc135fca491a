// A flow, a command and a receipt, each signed and then verified in memory.
//
//   cc tour.c $(pkg-config --cflags --libs sigcast)
//   ./a.out [COMMAND.key]
//
// Without a key from `sigcast command keygen`, it makes one, which takes some seconds.

#include <sigcast.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCH = 64, MAX_PACKET = 1472 };

static const char SCHEMA[] = "[[field]]\nname = 'action'\nvalues = ['open', 'close']\n";

static void check(sigcast_status status) {
  if (status != SIGCAST_OK) {
    fprintf(stderr, "sigcast: %s\n", sigcast_error());
    exit(2);
  }
}

static sigcast_time now(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return (sigcast_time)time.tv_sec * 1000000 + (sigcast_time)time.tv_nsec / 1000;
}

static sigcast_bytes text(const char *string) {
  return (sigcast_bytes){(const uint8_t *)string, strlen(string)};
}

static void flow(const sigcast_secret_key *key, sigcast_public_key *public_key) {
  sigcast_signer *signer;
  sigcast_setting settings[] = {{SIGCAST_BLOCK, BATCH}, {SIGCAST_DELAY, 250}};
  check(sigcast_signer_new(key, "prices", settings, 2, &signer));

  static uint8_t memory[BATCH][MAX_PACKET];
  sigcast_buffer packets[BATCH];
  for (size_t i = 0; i < BATCH; i++) packets[i] = (sigcast_buffer){memory[i], MAX_PACKET, 0};

  sigcast_bytes payloads[] = {text("bid 41"), text("ask 43"), text("trade 42")};
  size_t taken;
  check(sigcast_signer_push(signer, payloads, 3, now(), NULL));
  check(sigcast_signer_flush(signer, now()));
  check(sigcast_signer_take(signer, packets, BATCH, now(), &taken));
  sigcast_signer_free(signer);

  // On the way, the second is altered.
  packets[1].data[packets[1].len - 1] ^= 1;
  sigcast_arrival arrivals[BATCH];
  for (size_t i = 0; i < taken; i++) {
    arrivals[i] = (sigcast_arrival){.datagram = {packets[i].data, packets[i].len}, .tag = i};
  }

  sigcast_verifier *verifier;
  sigcast_verdicts verdicts;
  check(sigcast_verifier_new(&public_key, 1, "prices", NULL, 0, &verifier));
  check(sigcast_verifier_verify(verifier, arrivals, taken, now(), &verdicts));
  for (size_t i = 0; i < verdicts.count; i++) {
    const sigcast_verdict *verdict = &verdicts.items[i];
    if (verdict->outcome == SIGCAST_DELIVERED) {
      printf("packet: %.*s\n", (int)verdict->payload.len, (const char *)verdict->payload.data);
    } else {
      printf("packet: %s\n", sigcast_outcome_name(verdict->outcome));
    }
  }
  sigcast_verifier_free(verifier);
}

static sigcast_command_secret_key *command_key(const char *path) {
  sigcast_command_secret_key *key;
  if (!path) {
    check(sigcast_command_secret_key_generate(SCHEMA, 2048, &key));
    return key;
  }
  static uint8_t content[4 << 20];
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    exit(2);
  }
  sigcast_bytes bytes = {content, fread(content, 1, sizeof content, file)};
  fclose(file);
  check(sigcast_command_secret_key_parse(bytes, &key));
  return key;
}

static void command(const sigcast_command_secret_key *key) {
  sigcast_command_signer *signer;
  bool made;
  check(sigcast_command_signer_new(key, "substation", NULL, 0, &signer));
  // A real signer does this in a loop, on a second thread.
  check(sigcast_command_signer_refill(signer, now(), &made));

  sigcast_field fields[] = {{"action", {.kind = SIGCAST_TEXT, .bytes = text("open")}}};
  uint8_t memory[SIGCAST_MAX_COMMAND];
  sigcast_buffer datagram = {memory, sizeof memory, 0};
  sigcast_time sent = now();
  check(sigcast_command_signer_sign(signer, &(sigcast_command){fields, 1}, 1, sent, &datagram, NULL));
  sigcast_command_signer_free(signer);

  sigcast_command_public_key *public_key;
  sigcast_command_verifier *verifier;
  check(sigcast_command_secret_key_public(key, &public_key));
  check(sigcast_command_verifier_new(&public_key, 1, "substation", NULL, 0, &verifier));
  sigcast_command_public_key_free(public_key);

  // It arrives twice.
  sigcast_bytes arrived[] = {{memory, datagram.len}, {memory, datagram.len}};
  sigcast_command_verdict verdicts[2];
  check(sigcast_command_verifier_verify(verifier, arrived, 2, sent, verdicts));
  for (size_t i = 0; i < 2; i++) {
    if (verdicts[i].outcome == SIGCAST_DELIVERED) {
      const sigcast_field *field = &verdicts[i].command.fields[0];
      printf("command: %s = %s\n", field->name, (const char *)field->value.bytes.data);
    } else {
      printf("command: %s\n", sigcast_outcome_name(verdicts[i].outcome));
    }
  }
  sigcast_command_verifier_free(verifier);
}

static void receipt(const sigcast_secret_key *key, const sigcast_public_key *public_key) {
  sigcast_request request;
  check(sigcast_request_init(SIGCAST_RECEIPT, text("my bid"), &request));

  sigcast_issuer *issuer;
  uint8_t memory[1024];
  sigcast_buffer line = {memory, sizeof memory, 0};
  check(sigcast_issuer_new(key, &issuer));
  check(sigcast_issuer_sign(issuer, &request, 1, 0, now(), &line));
  sigcast_issuer_free(issuer);

  sigcast_receipt_verdict verdict;
  check(sigcast_receipts_verify(public_key, &(sigcast_bytes){memory, line.len}, &request, 1, &verdict));
  printf("receipt: %s\n", sigcast_outcome_name(verdict.outcome));
}

int main(int count, char **arguments) {
  sigcast_secret_key *key;
  sigcast_public_key *public_key;
  check(sigcast_secret_key_generate("ed25519", &key));
  check(sigcast_secret_key_public(key, &public_key));
  sigcast_command_secret_key *for_commands = command_key(count > 1 ? arguments[1] : NULL);

  flow(key, public_key);
  command(for_commands);
  receipt(key, public_key);

  sigcast_command_secret_key_free(for_commands);
  sigcast_public_key_free(public_key);
  sigcast_secret_key_free(key);
  return 0;
}
