package command

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"time"
)

// Rounds adds the flag -rounds. Of says what is repeated.
func Rounds(flags *flag.FlagSet, p *int, value int, of string) {
	Count(flags, p, "rounds", value, "`number` of "+of)
}

// Turn adds the flag -duration, which is the length of a timed turn.
func Turn(flags *flag.FlagSet, p *time.Duration, value time.Duration) {
	Duration(flags, p, "duration", value, "`length` of a timed turn")
}

// Count is like flags.IntVar, but the flag takes only a positive number.
func Count(flags *flag.FlagSet, p *int, name string, value int, usage string) {
	*p = value
	flags.Var(positive[int]{p, strconv.Atoi}, name, usage)
}

// Duration is like flags.DurationVar, but the flag takes only a positive time.
func Duration(flags *flag.FlagSet, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	flags.Var(positive[time.Duration]{p, time.ParseDuration}, name, usage)
}

type positive[T int | time.Duration] struct {
	value *T
	parse func(string) (T, error)
}

// String is empty for zero, so that the help shows no default then.
func (f positive[T]) String() string {
	if f.value == nil || *f.value == 0 {
		return ""
	}
	return fmt.Sprint(*f.value)
}

func (f positive[T]) Set(text string) error {
	value, err := f.parse(text)
	if err != nil {
		return err
	}
	if value <= 0 {
		return errors.New("must be positive")
	}
	*f.value = value
	return nil
}
