// A module has no C library, but a compiler may turn any fill or copy into one of these calls.
#include <cstddef>

#ifdef __x86_64__

extern "C" void* memset(void* destination, int value, size_t count) {
  void* next = destination;
  __asm__ volatile("rep stosb" : "+D"(next), "+c"(count) : "a"(value) : "memory");
  return destination;
}

extern "C" void* memcpy(void* destination, const void* source, size_t count) {
  void* next = destination;
  __asm__ volatile("rep movsb" : "+D"(next), "+S"(source), "+c"(count) : : "memory");
  return destination;
}

#else

// No inner loop calls these. Volatile stores keep the compiler from making each a call to itself.

extern "C" void* memset(void* destination, int value, size_t count) {
  auto* bytes = static_cast<volatile unsigned char*>(destination);
  for (size_t i = 0; i < count; ++i) {
    bytes[i] = static_cast<unsigned char>(value);
  }
  return destination;
}

extern "C" void* memcpy(void* destination, const void* source, size_t count) {
  auto* bytes = static_cast<volatile unsigned char*>(destination);
  for (size_t i = 0; i < count; ++i) {
    bytes[i] = static_cast<const unsigned char*>(source)[i];
  }
  return destination;
}

#endif
