// Work for a compiler: standard containers and algorithms, instantiated for ROUNDS types.
#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

template <int N> struct Tagged {
    std::string text;
    bool operator<(const Tagged &other) const { return text < other.text; }
};

template <int N> std::size_t count_words(const std::vector<std::string> &words) {
    std::map<Tagged<N>, int> counts;
    std::unordered_map<std::string, Tagged<N>> tags;
    std::vector<Tagged<N>> sorted;
    for (const auto &word : words) {
        ++counts[{word}];
        sorted.push_back(tags[word] = {word});
    }
    std::stable_sort(sorted.begin(), sorted.end());
    if constexpr (N > 1) return counts.size() + sorted.size() + count_words<N - 1>(words);
    return counts.size();
}

#ifndef ROUNDS
#define ROUNDS 1
#endif

std::size_t count_all(const std::vector<std::string> &words) { return count_words<ROUNDS>(words); }
