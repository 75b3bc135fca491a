// Calls Intel's libraries as their manuals advise for speed. Each function returns zero on success.

#include <crypto_mb/ed25519.h>
#include <intel-ipsec-mb.h>
#include <stddef.h>
#include <stdint.h>

enum { LANES = 8, CHUNK = 64 };

static const ed25519_private_key secret = {1};
static ed25519_public_key public;
static IMB_MGR *manager;
// The hashes of the padded key, which a sender works out once.
static _Alignas(16) uint8_t inner[32], outer[32];

static void hash_padded_key(uint8_t pad, uint8_t *state) {
  uint8_t chunk[CHUNK];
  for (size_t at = 0; at < CHUNK; at++) chunk[at] = pad ^ (at < sizeof secret ? secret[at] : 0);
  IMB_SHA256_ONE_BLOCK(manager, chunk, state);
}

int intel_set_up(void) {
  manager = alloc_mb_mgr(0);
  if (manager == NULL) return 1;
  init_mb_mgr_auto(manager, NULL);
  hash_padded_key(0x36, inner);
  hash_padded_key(0x5c, outer);
  const ed25519_private_key *secrets[LANES];
  ed25519_public_key *publics[LANES];
  for (int lane = 0; lane < LANES; lane++) secrets[lane] = &secret, publics[lane] = &public;
  return mbx_ed25519_public_key_mb8(publics, secrets) != MBX_STATUS_OK;
}

int intel_hmac(const uint8_t *const *messages, const uint32_t *lens, size_t count, uint8_t (*tags)[32]) {
  size_t done = 0;
  for (size_t at = 0; at < count; at++) {
    IMB_JOB *job = IMB_GET_NEXT_JOB(manager);
    job->cipher_mode = IMB_CIPHER_NULL;
    job->cipher_direction = IMB_DIR_ENCRYPT;
    job->chain_order = IMB_ORDER_HASH_CIPHER;
    job->hash_alg = IMB_AUTH_HMAC_SHA_256;
    job->src = messages[at];
    job->hash_start_src_offset_in_bytes = 0;
    job->msg_len_to_hash_in_bytes = lens[at];
    job->auth_tag_output = tags[at];
    job->auth_tag_output_len_in_bytes = sizeof tags[at];
    job->u.HMAC._hashed_auth_key_xor_ipad = inner;
    job->u.HMAC._hashed_auth_key_xor_opad = outer;
    for (job = IMB_SUBMIT_JOB_NOCHECK(manager); job != NULL; job = IMB_GET_COMPLETED_JOB(manager))
      done += job->status == IMB_STATUS_COMPLETED;
  }
  for (IMB_JOB *job; (job = IMB_FLUSH_JOB(manager)) != NULL;) done += job->status == IMB_STATUS_COMPLETED;
  return done != count;
}

// Signs, or else verifies. The count is a multiple of eight.
int intel_ed25519(const uint8_t *const *messages, const uint32_t *lens, size_t count, ed25519_sign *signatures, int signs) {
  mbx_status status = MBX_STATUS_OK;
  for (size_t at = 0; at + LANES <= count; at += LANES) {
    const ed25519_private_key *secrets[LANES];
    const ed25519_public_key *publics[LANES];
    ed25519_sign_component *r[LANES], *s[LANES];
    for (int lane = 0; lane < LANES; lane++) {
      secrets[lane] = &secret, publics[lane] = &public;
      r[lane] = &signatures[at + lane][0], s[lane] = &signatures[at + lane][1];
    }
    status |= signs ? mbx_ed25519_sign_mb8(r, s, messages + at, lens + at, secrets, publics)
                    : mbx_ed25519_verify_mb8((void *)r, (void *)s, messages + at, lens + at, publics);
  }
  return status != MBX_STATUS_OK || count % LANES != 0;
}
