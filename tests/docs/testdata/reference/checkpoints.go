package docs

import (
	"context"
	"fmt"
	"strings"

	"github.com/cairn/cairn/checkpoint"
)

var (
	_, _    = fmt.Println, strings.TrimPrefix
	ctx     context.Context
	tensors checkpoint.Tensors
)
