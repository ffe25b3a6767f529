// Compares this CPU's dot products of 2-bit codes, and the plain ones, with their definition.
#include <cstdio>
#include <random>
#include <vector>

#include "head_codes.h"

using namespace keepwarm::head;

template <int Tokens> bool agree(const std::vector<uint8_t> & codes, const int8_t * x, int width) {
    Dots fast[Tokens], plain[Tokens];
    dots<Tokens>(codes.data(), x, width, fast);
    plain_dots<Tokens>(codes.data(), x, width, plain);
    for (int t = 0; t < Tokens; t++) {
        for (int row = 0; row < PANEL_ROWS; row++) {
            int sum = 0;
            for (int column = 0; column < width; column++) {
                const int byte = codes[column / 16 * 32 + row * 4 + column % 4];
                sum += (byte >> column % 16 / 4 * 2 & 3) * x[t * width + column];
            }
            if (fast[t][row] != sum || plain[t][row] != sum) {
                return false;
            }
        }
    }
    return true;
}

int main() {
    std::mt19937 random;
    for (const int width : {64, 576, 8192}) {
        for (const int extreme : {0, 127, -127}) {  // the extremes would overflow a narrow sum
            std::vector<uint8_t> codes(2 * width);
            std::vector<int8_t> inputs(4 * width);
            for (auto & code : codes) {
                code = extreme ? 255 : random();
            }
            for (auto & input : inputs) {
                input = extreme ? extreme : int(random() % 255) - 127;
            }
            const int8_t * x = inputs.data();
            if (!(agree<1>(codes, x, width) && agree<2>(codes, x, width) &&
                  agree<3>(codes, x, width) && agree<4>(codes, x, width))) {
                std::printf("wrong at width %d, with the extreme %d\n", width, extreme);
                return 1;
            }
        }
    }
}
