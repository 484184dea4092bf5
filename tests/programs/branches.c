// Blocks that run a known number of times. Tests refer to the line numbers.
int never(void) { return 0; }

int classify(int value) {
    if (value % 3 == 0)
        return 100;
    if (value < 0)
        return never();
    if (value % 3 == 1)
        return 200;
    return 300;
}

int main(void) {
    int sum = 0;
    for (int value = 0; value < 30; value++) sum += classify(value);
    return sum != 6000;
}
